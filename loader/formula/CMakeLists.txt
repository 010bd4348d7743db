# Formulas work on series, and know nothing of sources.
verbstat_library(formula .
  built_in check evaluator event_names formula inputs metric_file metrics parser perf_json program rows vocabulary)
set_target_properties(verbstat_formula PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 7)
target_link_libraries(verbstat_formula PUBLIC verbstat_model PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
