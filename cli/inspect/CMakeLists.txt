add_library(sherwood_inspect STATIC
  comparison.cc inspector.cc singular_values.cc spread.cc)
target_link_libraries(sherwood_inspect
  PUBLIC sherwood_storage absl::flat_hash_map)
target_include_directories(sherwood_inspect PUBLIC ${PROJECT_SOURCE_DIR}/client/include)

target_sources(sherwood_commands PRIVATE
  diff_command.cc html_report.cc inspect_command.cc json_report.cc
  spread_view.cc svg_plots.cc text_report.cc wording.cc)
target_link_libraries(sherwood_commands PUBLIC sherwood_inspect)
