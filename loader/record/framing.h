// What makes a line of JSON a line of a recording: its checksum, its limits and its way with raw bytes.
#pragma once

#include <string>
#include <string_view>

namespace verbstat::recording {

constexpr int kVersion = 1;
constexpr std::string_view kMagic = R"({"format":"verbstat-recording","version":)";
constexpr size_t kLongestLine = size_t{256} << 20;
constexpr int kDeepestNesting = 16;

// Adds the checksum to a JSON object as its last key, and ends the line.
std::string seal(std::string object);

enum class Seal { intact, broken, missing };
Seal check_seal(std::string_view line);

// What parsing would take, found without it.
struct JsonShape {
    int nesting = 0;
    size_t values = 0;
};
JsonShape shape_of(std::string_view json);

// Any bytes as UTF-8, and back.
std::string escape_bytes(std::string_view raw);
std::string unescape_bytes(std::string_view text);

}  // namespace verbstat::recording
