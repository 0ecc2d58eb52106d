add_subdirectory(formats)

# Shared with the tests and the benchmarks.
add_library(sherwood_cli STATIC
  progress_bar.cc server_process.cc status_view.cc text_table.cc)
target_link_libraries(sherwood_cli
  PUBLIC sherwood_core absl::str_format nlohmann_json::nlohmann_json)
# For the client's plain structs, without its code.
target_include_directories(sherwood_cli PUBLIC ${PROJECT_SOURCE_DIR}/client/include)

add_executable(sherwood
  checkpoint_commands.cc command_support.cc commands.cc main.cc salvage_command.cc
  status_commands.cc transfer_commands.cc up_command.cc)
target_link_libraries(sherwood PRIVATE
  sherwood_cli sherwood_client sherwood_formats sherwood_shard CLI11::CLI11
  nlohmann_json::nlohmann_json spdlog::spdlog)
add_dependencies(sherwood sherwood-server)
# Its loops are in the libraries.
target_compile_options(sherwood PRIVATE $<$<CONFIG:Release>:-O1>)
install(TARGETS sherwood COMPONENT runtime)
sherwood_compile_unoptimized(main.cc)
