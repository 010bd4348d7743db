add_library(verbstat_top STATIC top.cpp)
target_link_libraries(verbstat_top PUBLIC verbstat_commands PRIVATE fmt::fmt)
