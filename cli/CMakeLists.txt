# Renderers know series and nothing of sources.
file(GLOB renderers CONFIGURE_DEPENDS render/*.cpp)
add_library(verbstat_render STATIC ${renderers})
target_link_libraries(verbstat_render PUBLIC verbstat_model PRIVATE fmt::fmt nlohmann_json::nlohmann_json)

file(GLOB commands CONFIGURE_DEPENDS *.cpp)
list(FILTER commands EXCLUDE REGEX main.cpp)
add_library(verbstat_commands STATIC ${commands})
include(script.cmake OPTIONAL)
target_compile_definitions(verbstat_commands PRIVATE VERBSTAT_VERSION="${PROJECT_VERSION}")
target_link_libraries(verbstat_commands
  PUBLIC verbstat_formula verbstat_record verbstat_render verbstat_session PRIVATE CLI11::CLI11 fmt::fmt)
# The parser runs once, and optimising it takes longer than building anything else.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(verbstat main.cpp)
set_target_properties(verbstat PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
target_link_libraries(verbstat PRIVATE verbstat_commands)
add_dependencies(verbstat verbstat_preload)
install(TARGETS verbstat)
