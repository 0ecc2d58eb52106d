# The concurrent logic, free of gRPC so that ThreadSanitizer can judge it.
add_library(sherwood_shard STATIC
  catalog/catalog.cc catalog/table_list.cc
  checkpoints/free_memory.cc checkpoints/loader.cc checkpoints/restorer.cc
  checkpoints/saver.cc durability/data_directory.cc durability/durability.cc
  durability/newest_file.cc durability/snapshot.cc
  service/budget.cc shard/shard.cc shard/shard_capture.cc shard/slot_runs.cc)
target_link_libraries(sherwood_shard PUBLIC sherwood_storage PRIVATE spdlog::spdlog)

add_executable(sherwood-server
  flags.cc listen_address.cc main.cc
  service/admin_service.cc service/checkpoints_service.cc
  service/rows_service.cc service/rpc_server.cc)
target_link_libraries(sherwood-server PRIVATE
  sherwood_shard sherwood_proto gRPC::grpc++ gRPC::grpc++_reflection
  CLI11::CLI11 spdlog::spdlog)
install(TARGETS sherwood-server)
sherwood_compile_unoptimized(flags.cc)
