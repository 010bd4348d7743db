# Formulas work on series, and know nothing of sources.
verbstat_library(formula .
  built_in check evaluator event_names formula inputs metric_file metrics parser perf_json program rows vocabulary)
target_link_libraries(verbstat_formula PUBLIC verbstat_model PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
