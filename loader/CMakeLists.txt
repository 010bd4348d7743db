# Data flows one way, and each target links only to those before it.
add_subdirectory(preload)

# verbstat_library(NAME FOLDER FILE...) makes the target verbstat_NAME.
function(verbstat_library name folder)
  list(TRANSFORM ARGN REPLACE "(.+)" "${folder}/\\1.cpp")
  add_library(verbstat_${name} STATIC ${ARGN})
  set_target_properties(verbstat_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS verbstat_${name} EXPORT verbstat
    ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/verbstat COMPONENT loader)
endfunction()

verbstat_library(model model names report series suggest)

add_subdirectory(formula)
add_subdirectory(record)

verbstat_library(host host account address_space cgroups cpus elf_file machine process program returns together topology)
target_link_libraries(verbstat_host PUBLIC verbstat_model PRIVATE PkgConfig::libelf PkgConfig::capstone fmt::fmt)

verbstat_library(events events event generic pmus resolve syntax vendor)
target_link_libraries(verbstat_events PUBLIC verbstat_host PRIVATE fmt::fmt ${CMAKE_DL_LIBS})

add_subdirectory(functions)

verbstat_library(cells sources/cells activity grouping namer ownership sheet tabulate)
target_link_libraries(verbstat_cells PUBLIC verbstat_host PRIVATE fmt::fmt)

verbstat_library(netlink_source sources/netlink devices qp_states rdma_netlink reply socket)
target_link_libraries(verbstat_netlink_source PUBLIC verbstat_cells PkgConfig::libmnl PRIVATE fmt::fmt)

add_subdirectory(sources/counters)

verbstat_library(preload_source sources/preload
  environment listener preload_source run_folder segment_reader segment_records vetting)
target_link_libraries(verbstat_preload_source PUBLIC verbstat_cells PRIVATE fmt::fmt)

verbstat_bpf_skeleton(kernel ${PROJECT_SOURCE_DIR}/bpf/kernel.bpf.c)
verbstat_bpf_skeleton(inspect ${PROJECT_SOURCE_DIR}/bpf/inspect.bpf.c)
verbstat_library(kernel_source sources/kernel
  bpf_object cell_store code device_table hook_keeper inspector kernel_options kernel_source kernel_types
  libbpf_support notices perf_probe plan probes recycler store_reader trials uverbs_tables)
target_link_libraries(verbstat_kernel_source
  PUBLIC verbstat_netlink_source PkgConfig::libbpf PRIVATE kernel_skel inspect_skel)

verbstat_library(uprobe_source sources/uprobe attacher discovery placement uprobe_links)
target_link_libraries(verbstat_uprobe_source PUBLIC verbstat_kernel_source verbstat_preload_source)

verbstat_bpf_skeleton(meter ${PROJECT_SOURCE_DIR}/bpf/meter.bpf.c)
verbstat_library(pmu_source sources/pmu
  calibration cpu_events gauges kernel_sites meter meter_plan meter_reader totals user_sites verb_sites)
target_link_libraries(verbstat_pmu_source
  PUBLIC verbstat_uprobe_source verbstat_events verbstat_functions PRIVATE meter_skel fmt::fmt)

add_subdirectory(sources/custom)
add_subdirectory(sources/resources)

verbstat_library(diagnosis diagnosis events explain hints queue_gauges queue_watch silence)
target_link_libraries(verbstat_diagnosis PUBLIC verbstat_cells PRIVATE fmt::fmt)

verbstat_library(session session
  child coverage doctor event_observer expiry monitor observer process_state session targets verb_observer
  verb_sources)
target_link_libraries(verbstat_session
  PUBLIC verbstat_pmu_source verbstat_counter_source verbstat_custom_source verbstat_diagnosis
  PRIVATE verbstat_formula fmt::fmt)

# All of the above, for other projects: find_package(verbstat), and then verbstat::loader.
add_library(verbstat_loader INTERFACE)
set_target_properties(verbstat_loader PROPERTIES EXPORT_NAME loader)
target_link_libraries(verbstat_loader
  INTERFACE verbstat_session verbstat_resource_source verbstat_formula verbstat_record)
target_compile_features(verbstat_loader INTERFACE cxx_std_20)
install(TARGETS verbstat_loader EXPORT verbstat INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/verbstat)
