add_executable(habits lives.cpp main.cpp pinning.cpp routine.cpp timing.cpp waiting.cpp)
target_link_libraries(habits PRIVATE workload_common)

# These have libibverbs only if they open it, or a plug-in that has it.
add_executable(optional_verbs optional_verbs.cpp)
add_library(linked_plugin MODULE plugin.cpp)
target_link_libraries(linked_plugin PRIVATE ibverbs)
add_library(unlinked_plugin MODULE plugin.cpp)
set_target_properties(optional_verbs PROPERTIES BUILD_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

add_executable(asan_with_options asan_with_options.cpp)
target_link_libraries(asan_with_options PRIVATE ibverbs)
target_compile_options(asan_with_options PRIVATE -fsanitize=address)
target_link_options(asan_with_options PRIVATE -fsanitize=address)
