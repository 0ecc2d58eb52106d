add_library(sherwood_base STATIC pooled_array.cc)
target_link_libraries(sherwood_base
  PUBLIC absl::status absl::statusor absl::strings Threads::Threads)
sherwood_optimize_when_sanitized(sherwood_base)
sherwood_install(sherwood_base base)
