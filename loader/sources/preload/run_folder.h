// The folder in which collectors listen, so that a job needs nothing but the library to be counted.
#pragma once

#include <filesystem>
#include <vector>

#include "loader/host/process.h"
#include "loader/sources/preload/listener.h"

namespace verbstat {

// /run/verbstat, unless VERBSTAT_RUN_DIR names another. Makes it if need be, and clears away the sockets of
// collectors that were killed. Throws if we cannot listen there.
std::filesystem::path prepare_run_folder();

bool has_preload_library(const std::vector<Region>& regions);
// Whether it is the start of a segment in which the process counts.
bool is_segment(const Region& region);

// The segments of a process that had the library before anyone listened, or that cannot reach the folder.
std::vector<Announcement> find_segments(const Process& process, const std::vector<Region>& regions);

// Those of every process that belongs to the folder.
std::vector<Announcement> find_all_segments();

}  // namespace verbstat
