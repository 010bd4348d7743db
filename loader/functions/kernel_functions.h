// The functions of the kernel and its modules that the user's names choose.
#pragma once

#include <functional>
#include <unordered_set>

#include "loader/functions/find.h"

namespace verbstat {

class KernelFunctions {
public:
    // The texts of kallsyms and of available_filter_functions. That is slow to read, and only globs need it.
    KernelFunctions(std::string symbols, std::function<std::string()> read_traceable);
    KernelFunctions(const KernelFunctions&) = delete;
    KernelFunctions& operator=(const KernelFunctions&) = delete;

    // An empty module is any. Throws a UsageError.
    void choose(const std::string& module, const std::string& text);
    void add_to(FoundFunctions& found) const;

    [[nodiscard]] size_t count() const { return chosen_.size(); }

private:
    struct Symbol {
        std::string_view address, name, module;
    };
    struct Choice {
        Symbol symbol;
        uint64_t address;
        bool by_glob;
    };

    bool is_traceable(const Symbol& symbol);
    void take(const Symbol& symbol, bool by_glob);
    [[noreturn]] void refuse_unknown(const std::string& module, const std::string& text) const;

    std::string text_;
    std::vector<Symbol> symbols_;
    std::function<std::string()> read_traceable_;
    std::string traceable_text_;
    std::unordered_set<std::string_view> traceable_;
    std::vector<Choice> chosen_;
    std::map<std::string, size_t> places_;  // in chosen_
    std::set<std::string> skipped_;
};

}  // namespace verbstat
