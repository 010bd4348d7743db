#include "loader/host/process_stat.h"

#include <fstream>
#include <sstream>

namespace verbstat {

std::optional<ProcessStat> ProcessStat::read(const std::string& name) {
    std::string text;
    std::getline(std::ifstream("/proc/" + name + "/stat"), text, '\0');
    return parse(text);
}

std::optional<ProcessStat> ProcessStat::parse(const std::string& text) {
    // The name may hold anything, parentheses too.
    const size_t open = text.find('(');
    const size_t close = text.rfind(')');
    if (open == std::string::npos || close == std::string::npos || close < open) return std::nullopt;
    ProcessStat stat;
    stat.comm = text.substr(open + 1, close - open - 1);
    std::istringstream fields(text.substr(0, open) + text.substr(close + 1));
    const auto skip = [&](int count) -> std::istream& {
        for (std::string field; count > 0; --count) fields >> field;
        return fields;
    };
    // proc(5) numbers these 1, 3, 4, 22, 48 and 49.
    fields >> stat.pid >> stat.state >> stat.parent;
    skip(17) >> stat.start_ticks;
    skip(25) >> stat.arguments_start >> stat.arguments_end;
    return fields ? std::optional(stat) : std::nullopt;
}

}  // namespace verbstat
