add_library(sherwood_base STATIC pooled_array.cc timed_condition.cc)
target_link_libraries(sherwood_base
  PUBLIC absl::status absl::statusor absl::strings Threads::Threads
  PRIVATE absl::time)
sherwood_optimize_when_sanitized(sherwood_base)
sherwood_install(sherwood_base base)
