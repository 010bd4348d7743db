// From a file's name, as a user gives it, to the file.
#pragma once

#include "loader/host/elf_file.h"
#include "loader/host/process.h"

namespace verbstat {

struct LocatedFile {
    std::shared_ptr<ElfFile> file;
    std::string path;                  // without links
    const Process* process = nullptr;  // in whose root the path is, if not in ours
};

// Targets may each have their own file of that name. Throws a UsageError unless there is a usable one.
std::vector<LocatedFile> locate_files(const std::string& name, const std::vector<const Process*>& targets);

// The paths that the bytes of ld.so.cache give for a library.
std::vector<std::string> cached_paths(std::string_view cache, std::string_view name);

// Empty if it cannot be read. It works for the files of /proc, which state no size.
std::string whole_file(const std::string& path);

}  // namespace verbstat
