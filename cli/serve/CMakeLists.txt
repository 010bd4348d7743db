add_library(verbstat_serve STATIC serve.cpp)
target_link_libraries(verbstat_serve PUBLIC verbstat_commands PRIVATE fmt::fmt)
