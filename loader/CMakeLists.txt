# Data flows one way, and each target links only to those before it.
add_subdirectory(preload)

add_library(verbstat_model STATIC model/series.cpp)

add_library(verbstat_host STATIC host/account.cpp host/machine.cpp host/program.cpp)
target_link_libraries(verbstat_host PUBLIC verbstat_model PRIVATE PkgConfig::libelf)

add_library(verbstat_cells STATIC
  sources/cells/grouping.cpp sources/cells/names.cpp sources/cells/ownership.cpp sources/cells/tabulate.cpp)
target_link_libraries(verbstat_cells PUBLIC verbstat_model)

add_library(verbstat_preload_source STATIC
  sources/preload/environment.cpp sources/preload/listener.cpp sources/preload/preload_source.cpp
  sources/preload/segment_reader.cpp)
target_link_libraries(verbstat_preload_source PUBLIC verbstat_cells verbstat_host PRIVATE fmt::fmt)

verbstat_bpf_skeleton(kernel ${PROJECT_SOURCE_DIR}/bpf/kernel.bpf.c)
verbstat_bpf_skeleton(inspect ${PROJECT_SOURCE_DIR}/bpf/inspect.bpf.c)
add_library(verbstat_kernel_source STATIC
  sources/kernel/bpf_object.cpp sources/kernel/code.cpp sources/kernel/inspector.cpp
  sources/kernel/kernel_source.cpp sources/kernel/kernel_types.cpp
  sources/kernel/libbpf_support.cpp sources/kernel/perf_probe.cpp sources/kernel/plan.cpp
  sources/kernel/probes.cpp sources/kernel/store_reader.cpp sources/kernel/uverbs_tables.cpp)
target_link_libraries(verbstat_kernel_source
  PUBLIC verbstat_cells verbstat_host PkgConfig::libbpf PRIVATE kernel_skel inspect_skel)

add_library(verbstat_session STATIC
  session/child.cpp session/observer.cpp session/process_state.cpp session/session.cpp)
target_link_libraries(verbstat_session PUBLIC verbstat_kernel_source verbstat_preload_source PRIVATE fmt::fmt)
