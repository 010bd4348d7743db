#include "loader/sources/counters/naming.h"

#include <algorithm>
#include <cctype>
#include <vector>

namespace verbstat::counters {
namespace {

// In lower case, from snake_case or camelCase. There is at least one.
std::vector<std::string> words_in(const std::string& name) {
    std::vector<std::string> words(1);
    bool after_lower = false;
    for (const unsigned char letter : name) {
        const bool is_gap = std::isalnum(letter) == 0;
        if (is_gap || (after_lower && std::isupper(letter) != 0)) words.emplace_back();
        if (!is_gap) words.back() += static_cast<char>(std::tolower(letter));
        after_lower = std::islower(letter) != 0;
    }
    return words;
}

bool has_word(const std::vector<std::string>& words, std::initializer_list<const char*> wanted) {
    return std::ranges::any_of(wanted,
                               [&](const char* word) { return std::ranges::count(words, word) != 0; });
}

}  // namespace

bool is_level(const std::string& name) {
    const auto words = words_in(name);
    // Further in, "active" is a side of a connection, as in tcpActiveOpens.
    return words.front() == "active" || has_word(words, {"cur", "curr", "current", "watermark", "inuse"});
}

PmaField pma_field(const std::string& name) {
    const auto words = words_in(name);
    if (words.back() == "data")
        return {32, true, false, has_word(words, {"xmit"}) ? "send" : has_word(words, {"rcv"}) ? "recv" : ""};
    if (words.back() == "packets") return {32, true, words.front().ends_with("cast")};
    if (words.back() == "wait") return {32};
    if (has_word(words, {"integrity", "overrun"})) return {4};
    if (words.front() == "link" || has_word(words, {"constraint"})) return {8};
    return {};
}

}  // namespace verbstat::counters
