add_subdirectory(formats)

# Shared with the tests and the benchmarks.
add_library(sherwood_cli STATIC
  progress_bar.cc server_process.cc spill_view.cc status_view.cc text_table.cc)
target_link_libraries(sherwood_cli
  PUBLIC sherwood_core absl::str_format nlohmann_json::nlohmann_json)
# For the client's plain structs, without its code.
target_include_directories(sherwood_cli PUBLIC ${PROJECT_SOURCE_DIR}/client/include)

add_library(sherwood_commands OBJECT
  checkpoint_commands.cc checkpoint_view.cc command_support.cc
  export/changes.cc export/read_checkpoint.cc export/saved_rows.cc export_command.cc
  import_command.cc restore_command.cc salvage_command.cc status_commands.cc
  table_commands.cc table_settings.cc table_view.cc up_command.cc)
target_link_libraries(sherwood_commands PUBLIC
  sherwood_cli sherwood_client sherwood_formats sherwood_s3 sherwood_shard
  nlohmann_json::nlohmann_json spdlog::spdlog)
# Its loops are in the libraries.
target_compile_options(sherwood_commands PRIVATE $<$<CONFIG:Release>:-O1>)
add_subdirectory(inspect)

add_executable(sherwood
  flags/checkpoint_flags.cc flags/cluster_flags.cc flags/export_flags.cc
  flags/import_flags.cc flags/inspect_flags.cc flags/main.cc
  flags/restore_flags.cc flags/table_flags.cc)
target_link_libraries(sherwood PRIVATE sherwood_commands CLI11::CLI11)
target_compile_options(sherwood PRIVATE -O0)  # CLI11 is slow to optimize.
add_dependencies(sherwood sherwood-server)
install(TARGETS sherwood COMPONENT runtime)
