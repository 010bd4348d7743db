// What --where keeps of a recording, and how --by groups it.
#pragma once

#include <algorithm>

#include "loader/model/report.h"

namespace verbstat::recording {

class Filter {
public:
    // Throws a UsageError for a malformed condition.
    explicit Filter(const std::vector<std::string>& conditions);

    // Throws a UsageError for a label that the recording `name` cannot have.
    void check(const Run& run, const std::string& name) const;
    // Conditions on `host` and `rank` choose whole recordings.
    [[nodiscard]] bool admits(const Labels& identity) const { return passes(identity, false); }
    void apply(Report& report) const;

private:
    struct Globs {
        std::vector<std::string> wanted, unwanted;
    };
    [[nodiscard]] bool passes(const Labels& labels, bool is_built_in) const;

    void note_misses(Report& total) const;

    std::map<std::string, Globs> by_label_;
};

// `host` and `rank`, as labels.
Labels identity_of(const std::string& host, std::optional<int> rank);

// The labels that the words of --by stand for, in the order of Run::split.
std::vector<std::string> split_of(const std::vector<std::string>& words);
// Throws a UsageError if the recording `name` lacks a part of the split.
void check_split(const std::vector<std::string>& split, const Run& run, const std::string& name);
// What of `split` is also in `other`.
std::vector<std::string> common_split(std::vector<std::string> split, const std::vector<std::string>& other);

// Sums over the labels of the report's own split that are not in this one, which it then has.
void regroup(Report& report, const std::vector<std::string>& split);

inline bool contains(const std::vector<std::string>& names, const std::string& name) {
    return std::find(names.begin(), names.end(), name) != names.end();
}

}  // namespace verbstat::recording
