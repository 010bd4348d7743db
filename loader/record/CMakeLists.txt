# Recordings need no privilege, and no BPF.
find_package(ZLIB REQUIRED)
verbstat_library(record .
  changes codec framing host_wide lines merge reader replay selection spread sums track writer)
target_link_libraries(verbstat_record
  PUBLIC verbstat_model PRIVATE fmt::fmt nlohmann_json::nlohmann_json ZLIB::ZLIB)
