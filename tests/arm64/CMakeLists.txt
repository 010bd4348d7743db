# Programs for the arm64 guest. A native tree only lists their C++ sources, so that clang-tidy checks them.
add_library(arm64_caller OBJECT caller.cpp)
add_library(arm64_handles OBJECT handles.cpp)
if(NOT CMAKE_CROSSCOMPILING)
  return()
endif()

enable_language(ASM)
add_executable(caller counted.S)
target_link_libraries(caller PRIVATE arm64_caller)

add_executable(handles)
target_link_libraries(handles PRIVATE arm64_handles ibverbs)

add_executable(whole_program whole_program.S)
target_link_options(whole_program PRIVATE -static -nostdlib)

add_custom_target(arm64_workloads DEPENDS caller handles whole_program)
