// What a command's environment needs for the preload library to count in it.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace verbstat {

using Environment = std::map<std::string, std::string>;

// libverbstat.so, beside this program in a build tree or under ../lib/verbstat when installed.
std::filesystem::path find_preload_library();

// For a program that embeds the loader and keeps the library elsewhere. Call it before any session starts.
void use_preload_library(const std::filesystem::path& library);

// The variables to set, given the present ones.
Environment preload_variables(const Environment& present, const std::filesystem::path& library,
                              const std::string& addresses);

}  // namespace verbstat
