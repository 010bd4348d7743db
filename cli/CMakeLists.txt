# Renderers know series and nothing of sources.
file(GLOB sources CONFIGURE_DEPENDS render/*.cpp)
add_library(verbstat_render STATIC ${sources})
target_link_libraries(verbstat_render PUBLIC verbstat_model PRIVATE fmt::fmt nlohmann_json::nlohmann_json)

add_library(verbstat_commands STATIC
  counters.cpp counters_show.cpp diff.cpp doctor.cpp formats.cpp list.cpp output.cpp presenter.cpp record.cpp
  replaced_file.cpp report.cpp res.cpp script.cpp script_python.cpp stat.cpp)
include(script.cmake)
target_link_libraries(verbstat_commands
  PUBLIC verbstat_formula verbstat_record verbstat_render verbstat_resource_source verbstat_session
  PRIVATE fmt::fmt)

add_subdirectory(serve)
add_subdirectory(top)

add_library(verbstat_arguments STATIC arguments.cpp)
target_compile_definitions(verbstat_arguments PRIVATE VERBSTAT_VERSION="${PROJECT_VERSION}")
target_link_libraries(verbstat_arguments PUBLIC verbstat_serve verbstat_top PRIVATE CLI11::CLI11 fmt::fmt)
# The parser runs once, and optimising it takes longer than building anything else.
target_compile_options(verbstat_arguments PRIVATE -O0)

add_executable(verbstat main.cpp)
set_target_properties(verbstat PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
target_link_libraries(verbstat PRIVATE verbstat_arguments)
# The linker keeps the first copy of a template, which must not be the parser's unoptimised one.
foreach(library model cells diagnosis preload_source session render)
  target_link_options(verbstat PRIVATE "LINKER:--whole-archive,$<TARGET_FILE:verbstat_${library}>,--no-whole-archive")
endforeach()
add_dependencies(verbstat verbstat_preload)
install(TARGETS verbstat)
