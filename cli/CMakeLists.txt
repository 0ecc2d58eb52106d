# Shared with the tests and the benchmarks.
add_library(sherwood_cli STATIC server_process.cc text_table.cc)
target_link_libraries(sherwood_cli PUBLIC sherwood_core absl::str_format)

add_executable(sherwood commands.cc main.cc)
target_link_libraries(sherwood PRIVATE
  sherwood_cli sherwood_client CLI11::CLI11 nlohmann_json::nlohmann_json)
add_dependencies(sherwood sherwood-server)
install(TARGETS sherwood)
sherwood_compile_unoptimized(main.cc)
