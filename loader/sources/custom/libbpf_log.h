// libbpf's warnings, which alone say which program or map of a user's object is at fault.
#pragma once

#include <string>

namespace verbstat {

// Collects this thread's warnings while it lives.
class LibbpfLog {
public:
    LibbpfLog();
    LibbpfLog(const LibbpfLog&) = delete;
    LibbpfLog& operator=(const LibbpfLog&) = delete;
    ~LibbpfLog();

    [[nodiscard]] bool is_empty() const { return text_.empty(); }
    // Why the call failed, in one line.
    [[nodiscard]] std::string reason(int error) const;

private:
    std::string text_;
};

// The verifier's verdict, or else the first failure; nothing if the text has neither.
std::string gist_of_warnings(const std::string& text);

}  // namespace verbstat
