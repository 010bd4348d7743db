pkg_check_modules(libevent REQUIRED IMPORTED_TARGET libevent_core>=2.1.12 libevent_extra)
find_package(Threads REQUIRED)

add_library(verbstat_serve STATIC address.cpp clients.cpp http.cpp pages.cpp serve.cpp)
target_compile_definitions(verbstat_serve PRIVATE VERBSTAT_VERSION="${PROJECT_VERSION}")
target_link_libraries(verbstat_serve PUBLIC verbstat_commands PRIVATE fmt::fmt PkgConfig::libevent Threads::Threads)
