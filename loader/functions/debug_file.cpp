#include "loader/functions/debug_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <zlib.h>

#include <cstring>
#include <filesystem>
#include <functional>

namespace verbstat {
namespace {

constexpr std::string_view kDebugRoot = "/usr/lib/debug";

std::string build_id(const ElfFile& file) {
    constexpr size_t kNoteHeader = 16;
    constexpr size_t kLongestId = 64;
    const std::string note = file.section(".note.gnu.build-id");
    return note.size() > kNoteHeader ? note.substr(kNoteHeader, kLongestId) : "";
}

std::string path_for_id(const std::string& id) {
    std::string digits;
    for (const char byte : id) digits += fmt::format("{:02x}", static_cast<uint8_t>(byte));
    return fmt::format("{}/.build-id/{}.debug", kDebugRoot, id.empty() ? "" : digits.insert(2, "/"));
}

bool has_checksum(const ElfFile& file, uint32_t expected) {
    constexpr off_t kLargestFile = off_t{8} << 30;
    if (lseek(file.fd(), 0, SEEK_END) > kLargestFile) return false;
    std::vector<Bytef> buffer(1 << 18);
    uLong sum = 0;
    ssize_t size = 0;
    for (off_t at = 0; at < kLargestFile && (size = pread(file.fd(), buffer.data(), buffer.size(), at)) > 0;
         at += size)
        sum = crc32(sum, buffer.data(), size);
    return sum == expected;
}

// Each path is tried in the root of the owner's process, and then in ours.
LocatedFile first_that(const LocatedFile& owner, const std::vector<std::string>& paths,
                       const std::function<bool(const ElfFile&)>& matches) {
    for (const std::string& path : paths) {
        for (const bool ours : {false, true}) {
            if (!ours && owner.process == nullptr) continue;
            Fd opened = ours ? open_regular(AT_FDCWD, path, O_RDONLY) : owner.process->open_path(path);
            if (!opened) continue;
            auto file = std::make_shared<ElfFile>(std::move(opened));
            if (file->is_elf() && matches(*file)) return {file, path, owner.process};
        }
    }
    return {};
}

}  // namespace

LocatedFile find_debug_file(const LocatedFile& stripped) {
    if (const std::string id = build_id(*stripped.file); !id.empty()) {
        LocatedFile found = first_that(stripped, {path_for_id(id)},
                                       [&](const ElfFile& file) { return build_id(file) == id; });
        if (found.file) return found;
    }
    const std::string link = stripped.file->section(".gnu_debuglink");
    const std::string name = link.substr(0, link.find('\0'));
    uint32_t checksum = 0;
    if (name.empty() || name.size() + sizeof checksum >= link.size() || name.find('/') != std::string::npos)
        return {};
    std::memcpy(&checksum, &link[link.size() - sizeof checksum], sizeof checksum);
    const std::string folder = stripped.path.substr(0, stripped.path.rfind('/') + 1);
    return first_that(stripped,
                      {folder + name, folder + ".debug/" + name, std::string(kDebugRoot) + folder + name},
                      [&](const ElfFile& file) { return has_checksum(file, checksum); });
}

LocatedFile find_shared_debug_file(const LocatedFile& debug, const std::string& link) {
    const size_t end = link.find('\0');
    if (end == std::string::npos || end + 1 == link.size()) return {};
    const std::string id = link.substr(end + 1, 64);
    const auto named = std::filesystem::path(debug.path).parent_path() / link.substr(0, end);
    return first_that(debug, {path_for_id(id), named},
                      [&](const ElfFile& file) { return build_id(file) == id; });
}

}  // namespace verbstat
