#include "loader/sources/cells/tabulate.h"

#include <algorithm>

#include "loader/sources/cells/names.h"

namespace verbstat {
namespace {

bool is_negative(uint64_t number) { return static_cast<int64_t>(number) < 0; }

bool has_length(uint32_t completion_opcode) {
    constexpr uint32_t kRecv = 0x80;
    constexpr uint32_t kFirstTagOperation = 0x82;
    constexpr uint32_t kLastTagOperation = 0x84;
    return (completion_opcode & kRecv) != 0 &&
           (completion_opcode < kFirstTagOperation || completion_opcode > kLastTagOperation);
}

Labels verb_labels(uint32_t verb) {
    Labels labels{{"verb", names::verb(verb)}};
    if ((verb & VS_EXTENDED) != 0) labels["api"] = "extended";
    return labels;
}

// Writes the series of one row of the report.
class Row {
public:
    Row(Snapshot& snapshot, const Labels& labels) : snapshot_(snapshot), labels_(labels) {}

    void add(uint64_t key, const Amount& amount) {
        const uint32_t a = vs_key_a(key);
        const uint32_t b = vs_key_b(key);
        switch (vs_key_kind(key)) {
            case vs_kind_calls:
                count("calls", verb_labels(a), amount.count);
                count("empty_polls", {}, amount.sum);
                break;
            case vs_kind_call_ns:
                observe("call_ns", verb_labels(a), b, amount, vs_is_data_path(a & ~VS_EXTENDED) != 0);
                break;
            case vs_kind_failure:
                count("failures", with(verb_labels(a), "errno", names::error_number(b)), amount.count);
                break;
            case vs_kind_send: add_sends(a & ~VS_SIGNALED, b, amount); break;
            case vs_kind_recv:
                count("recv_wrs", {}, amount.count);
                count("recv_buffer_bytes", {}, amount.sum);
                break;
            case vs_kind_completion: add_completions(a, b, amount); break;
            case vs_kind_object: add_objects(a, b, amount); break;
            default: break;
        }
    }

private:
    static Labels with(Labels labels, const char* name, std::string value) {
        labels[name] = std::move(value);
        return labels;
    }

    void add_sends(uint32_t opcode, uint32_t bucket, const Amount& amount) {
        const Labels labels{{"opcode", names::request_opcode(opcode, labels_.at("origin") == "kernel")}};
        count("send_wrs", labels, amount.count);
        count("send_bytes", labels, amount.sum);
        observe("send_size", {}, bucket, amount, false);
    }

    void add_completions(uint32_t opcode, uint32_t status, const Amount& amount) {
        count("completions",
              {{"opcode", names::completion_opcode(opcode)}, {"status", names::completion_status(status)}},
              amount.count);
        if (has_length(opcode)) count("recv_bytes", {}, amount.sum);
    }

    void add_objects(uint32_t type, uint32_t life, const Amount& amount) {
        const Labels labels{{"object", names::object(type)}};
        const uint32_t event = life & ~vs_life_untracked;
        const bool ends = event == vs_life_destroyed || event == vs_life_reaped;
        if (event == vs_life_created) count("created", labels, amount.count);
        if (ends) count("destroyed", labels, amount.count);
        if (event == vs_life_reaped) count("reaped", labels, amount.count);
        if (life != event) return;
        if (event != vs_life_resized)
            value("live", labels, Kind::gauge).number += ends ? -amount.count : amount.count;
        value("registered_bytes", {}, Kind::gauge).number += ends ? -amount.sum : amount.sum;
    }

    Value& value(const char* name, Labels labels, Kind kind) {
        labels.insert(labels_.begin(), labels_.end());
        Value& value = snapshot_.series[{name, std::move(labels)}];
        value.kind = kind;
        return value;
    }

    void count(const char* name, const Labels& labels, uint64_t number) {
        if (number != 0) value(name, labels, Kind::counter).number += number;
    }

    void observe(const char* name, const Labels& labels, uint32_t bucket, const Amount& amount,
                 bool sampled) {
        value(name, labels, Kind::histogram).histogram +=
            {{{vs_bucket_edge(bucket), amount.count}}, amount.sum, sampled};
    }

    Snapshot& snapshot_;
    const Labels& labels_;
};

void declare_blind_spots(const Owner& owner, uint64_t key, Health& health) {
    const bool no_length = vs_key_kind(key) == vs_kind_completion && (vs_key_b(key) & VS_NO_LENGTH) != 0;
    if (!no_length && vs_key_kind(key) != vs_kind_blind) return;
    const Labels labels{{"device", owner.device}, {"pid", std::to_string(owner.pid)}};
    if (no_length) {
        health.unobserved.push_back(
            {"recv_bytes", labels, "an extended CQ does not give its completions' lengths"});
    } else if (vs_key_a(key) == vs_blind_vendor_cq) {
        for (const char* series : {"completions", "empty_polls", "recv_bytes"})
            health.unobserved.push_back(
                {series, labels, "extended polls of a CQ made by a vendor's own call are not seen"});
    }
}

}  // namespace

void tabulate(const Sheets& sheets, const Grouping& grouping, Snapshot& snapshot) {
    // Summing first leaves few cells to put names to.
    std::map<Labels, Sheet> rows;
    for (const auto& [owner, sheet] : sheets) {
        Sheet& row = rows[grouping.labels(owner)];
        for (const auto& [key, amount] : sheet) {
            row[vs_key_what(key)] += amount;
            if (amount.count != 0) declare_blind_spots(owner, key, snapshot.health);
        }
    }
    for (const auto& [labels, sheet] : rows) {
        Row row(snapshot, labels);
        for (const auto& [key, amount] : sheet) {
            if (amount.count != 0 && !is_negative(amount.count)) row.add(key, amount);
        }
    }
    // Cells are read one by one, so an object's end can be seen without its start.
    std::erase_if(snapshot.series, [](const auto& series) {
        return series.second.is_zero() || is_negative(series.second.number);
    });
}

void declare_data_path_unobserved(Health& health, const Labels& labels, const std::string& reason) {
    for (const char* series : {"send_wrs", "send_bytes", "send_size", "recv_wrs", "recv_buffer_bytes",
                               "recv_bytes", "completions", "empty_polls"})
        health.unobserved.push_back({series, labels, reason});
    for (const char* verb : {"post_send", "post_recv", "post_srq_recv", "poll_cq"}) {
        Labels of_verb = labels;
        of_verb["verb"] = verb;
        for (const char* series : {"calls", "call_ns", "failures"})
            health.unobserved.push_back({series, of_verb, reason});
    }
}

}  // namespace verbstat
