// Which labels a report splits its series by.
#pragma once

#include <set>

#include "loader/model/series.h"
#include "loader/sources/cells/sheet.h"

namespace verbstat {

struct Grouping {
    bool process = false;
    bool thread = false;
    bool cpu = false;
    bool qp = false;
    bool cgroup = false;
    bool consumer = false;
    bool caller = false;
    bool verb = false;  // events inside each verb

    [[nodiscard]] std::vector<std::string> label_names() const;
    // All but `qp` and `caller`, which only some series have.
    [[nodiscard]] Labels labels(const Owner& owner) const;
};

// For a key's QP field.
std::string qp_label(uint32_t field);

struct QpId {
    std::string device;
    uint32_t pid = 0;  // 0 for the kernel's
    uint32_t number = 0;

    auto operator<=>(const QpId&) const = default;
};

inline QpId id_of(const Owner& owner, uint32_t number) { return {owner.device, owner.pid, number}; }

// The QPs that have rows of their own. The first to be seen keep theirs for the whole run.
class QpRows {
public:
    explicit QpRows(size_t most) : most_(most) {}

    // The field itself, or VS_QP_OTHER.
    uint32_t admit(const Owner& owner, uint32_t field);
    [[nodiscard]] bool overflowed() const { return overflowed_; }

private:
    size_t most_;
    std::set<QpId> admitted_;
    bool overflowed_ = false;
};

}  // namespace verbstat
