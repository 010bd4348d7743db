# Programs for verbstat to observe. They link with the real libibverbs, and run on the fake one when
# LD_LIBRARY_PATH names its folder.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/workloads)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests/workloads)
set(CMAKE_CXX_VISIBILITY_PRESET default)
include_directories(${CMAKE_CURRENT_SOURCE_DIR})

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(WORKLOAD_MPI REQUIRED IMPORTED_TARGET ompi-c)

add_library(fake_verbs SHARED fake/abi_1_0.cpp fake/batch.cpp fake/completion_queue.cpp fake/control.cpp
    fake/device.cpp fake/optional_ops.cpp fake/queue_pair.cpp)
set_target_properties(fake_verbs PROPERTIES
    OUTPUT_NAME ibverbs
    SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/fake
    LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/fake/libibverbs.map)
target_link_options(fake_verbs PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/fake/libibverbs.map)

add_library(workload_books STATIC common/books.cpp)
add_library(workload_common STATIC common/batch.cpp common/booked.cpp common/link.cpp)
target_link_libraries(workload_common PUBLIC workload_books ibverbs Threads::Threads)

add_executable(random_verbs random/main.cpp random/traffic.cpp random/worker.cpp)
target_link_libraries(random_verbs PRIVATE workload_common)

foreach(name attach_cases errno_check every_verb failures hazards hoarder incidents offspring old_abi stress write_loop)
    add_executable(${name} ${name}.cpp)
    target_link_libraries(${name} PRIVATE workload_common)
endforeach()

add_executable(cm_pair cm_pair.cpp)
target_link_libraries(cm_pair PRIVATE workload_common rdmacm)

add_executable(hoarder_stripped hoarder.cpp)
target_link_libraries(hoarder_stripped PRIVATE workload_common)
target_link_options(hoarder_stripped PRIVATE -s)

# Libraries that have the names and symbol versions of those through which programs drive queues themselves.
function(stand_in name version source)
    add_library(stand_in_${name} SHARED stand_ins/${source}.cpp)
    set_target_properties(stand_in_${name} PROPERTIES
        OUTPUT_NAME ${name}
        SOVERSION ${version}
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/stand_ins)
    if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/stand_ins/${source}.map)
        target_link_options(stand_in_${name} PRIVATE
            LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/stand_ins/${source}.map)
    endif()
endfunction()
stand_in(mlx5 1 mlx5)
stand_in(efa 1 efa)
stand_in(uct_ib 0 middleware)
stand_in(fabric 1 middleware)

add_executable(direct_queues direct_queues.cpp)
target_link_libraries(direct_queues PRIVATE workload_common stand_in_mlx5 stand_in_efa)

add_executable(write_loop_asan write_loop.cpp)
target_link_libraries(write_loop_asan PRIVATE workload_common)
target_compile_options(write_loop_asan PRIVATE -fsanitize=address)
target_link_options(write_loop_asan PRIVATE -fsanitize=address)

add_executable(late_binding late_binding.cpp)
target_link_libraries(late_binding PRIVATE workload_books ${CMAKE_DL_LIBS})

add_library(user_shim MODULE user_shim.cpp)
target_link_libraries(user_shim PRIVATE ${CMAKE_DL_LIBS})

add_library(fork_handler SHARED fork_handler.cpp)
add_executable(fork_traps fork_traps.cpp)
target_link_libraries(fork_traps PRIVATE fork_handler ibverbs Threads::Threads)

add_executable(close_and_run close_and_run.cpp)

add_executable(static_program static_program.cpp)
target_link_options(static_program PRIVATE -static)

add_executable(mpi_pingpong mpi_pingpong.cpp)
target_compile_definitions(mpi_pingpong PRIVATE OMPI_SKIP_MPICXX)
target_link_libraries(mpi_pingpong PRIVATE PkgConfig::WORKLOAD_MPI)

add_subdirectory(functions)
add_subdirectory(habits habits.build)
