// The ways to spell a symbol, and how a user's text is matched against them.
#pragma once

#include <string>
#include <string_view>

namespace verbstat {

// WHERE:WHAT. `where` is empty if there is no colon but for those of C++.
struct FunctionRequest {
    std::string where;
    std::string what;
};
FunctionRequest split_request(const std::string& text);

// What a compiler adds to the name of a copy or part of a function, such as ".isra.0"; or nothing.
std::string_view copy_suffix(std::string_view symbol);
bool is_cold_part(std::string_view symbol);

class SymbolName {
public:
    // A closer one hides the others.
    enum class Match { none, glob, unqualified, exact };

    // Go's names have dots of their own, and are taken `verbatim`.
    explicit SymbolName(const std::string& symbol, bool verbatim = false);

    [[nodiscard]] Match match(const std::string& wanted) const;
    [[nodiscard]] std::string label() const { return signature() + suffix_; }
    // The symbol, less any suffix.
    [[nodiscard]] const std::string& original() const { return original_; }
    [[nodiscard]] const std::string& suffix() const { return suffix_; }
    // Without parameters.
    [[nodiscard]] std::string_view bare() const {
        return std::string_view(signature()).substr(0, bare_size_);
    }

private:
    [[nodiscard]] const std::string& signature() const { return signature_.empty() ? original_ : signature_; }

    std::string original_;
    std::string suffix_;
    std::string signature_;  // in C++, without a return type or ABI tags
    size_t bare_size_ = std::string::npos;
};

}  // namespace verbstat
