# The concurrent logic, free of gRPC so that ThreadSanitizer can judge it.
add_library(sherwood_shard STATIC
  memory/code_pages.cc
  memory/memory_watch.cc
  rpc/budget.cc rpc/rpc_metrics.cc rpc/transfers.cc
  catalog/catalog.cc catalog/table_list.cc
  state/cluster_state.cc state/packed_state.cc state/server_files.cc
  slots/row_spool.cc slots/shard.cc slots/shard_capture.cc slots/shared_tables.cc
  spill/cleaner.cc spill/live_rows.cc spill/spill_rounds.cc spill/spiller.cc
  eviction/compactor.cc eviction/evictor.cc eviction/room_maker.cc eviction/sweep.cc
  engine/crew.cc engine/engine.cc engine/load.cc engine/replay.cc
  feed/changed_rows.cc
  follower/checkpoint_list.cc follower/checkpoint_load.cc follower/checkpoint_source.cc
  follower/follower.cc follower/model.cc
  groups/barrier.cc groups/groups.cc groups/rendezvous.cc groups/step_piece.cc
  replication/batch.cc replication/replication.cc replication/slot_copy.cc
  replication/slot_walk.cc
  durability/data_directory.cc durability/disk_room.cc durability/durability.cc
  durability/catalog_file.cc durability/newest_file.cc durability/snapshot.cc
  checkpoints/loader.cc checkpoints/restore_check.cc checkpoints/restorer.cc
  checkpoints/salvage.cc checkpoints/saver.cc checkpoints/table_load.cc
  checkpoints/lineage.cc checkpoints/schedule.cc
  checkpoints/copier.cc checkpoints/load_writer.cc checkpoints/row_converter.cc
  checkpoints/demand.cc checkpoints/table_copy.cc
  cluster/balancer.cc cluster/planner.cc cluster/report.cc
  main/sweeper.cc)
target_link_libraries(sherwood_shard
  PUBLIC sherwood_storage PkgConfig::PROMETHEUS PRIVATE spdlog::spdlog PkgConfig::ZSTD)

add_custom_command(
  OUTPUT etcd.pb.cc etcd.pb.h
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR}/cluster
          --experimental_allow_proto3_optional --cpp_out=. etcd.proto
  DEPENDS cluster/etcd.proto)
sherwood_compile_apart(${CMAKE_CURRENT_BINARY_DIR}/etcd.pb.cc)

# The rest of the server, which fuzzers and the simulation link too.
add_library(sherwood_serving STATIC ${CMAKE_CURRENT_BINARY_DIR}/etcd.pb.cc
  cluster/checkup.cc cluster/envelope.cc cluster/etcd.cc cluster/founding.cc
  cluster/hand_over.cc cluster/inbox.cc cluster/janitor.cc cluster/link.cc cluster/node.cc
  cluster/presence.cc cluster/state_repair.cc cluster/state_store.cc service/cluster_methods.cc
  main/follower_server.cc main/library_logs.cc main/listen_address.cc main/logging.cc
  main/ports.cc main/serve.cc main/shard_server.cc
  access/access.cc access/tokens.cc
  metrics/follower_metrics.cc metrics/metrics_endpoint.cc metrics/server_metrics.cc
  metrics/shard_metrics.cc metrics/spill_metrics.cc
  service/admin_service.cc service/checkpoints_service.cc service/copy_methods.cc
  follower/cluster_source.cc follower/mirror.cc follower/source_link.cc
  follower/change_reader.cc follower/source_map.cc follower/walker.cc
  service/feed_service.cc
  service/group_methods.cc service/spill_report.cc service/write_methods.cc
  service/disk_threads.cc service/rows_request.cc service/rows_service.cc
  service/follower_service.cc service/pooled_pull.cc service/read_methods.cc
  rpc/lane_server.cc rpc/open_lanes.cc rpc/rpc_credentials.cc rpc/rpc_server.cc
  $<TARGET_OBJECTS:sherwood_channel>)
target_include_directories(sherwood_serving SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(sherwood_serving
  PUBLIC sherwood_shard sherwood_transport spdlog::spdlog
  PRIVATE sherwood_s3 gRPC::grpc++ gRPC::grpc++_reflection nlohmann_json::nlohmann_json
          PkgConfig::LIBEVENT absl::synchronization
          $<TARGET_NAME_IF_EXISTS:absl::log_initialize>
          $<TARGET_NAME_IF_EXISTS:absl::log_sink_registry>)

add_executable(sherwood-server main/flags.cc main/follower_flags.cc main/main.cc)
target_link_libraries(sherwood-server PRIVATE sherwood_serving CLI11::CLI11)
target_compile_options(sherwood-server PRIVATE -O0)  # CLI11 is slow to optimize.
install(TARGETS sherwood-server COMPONENT runtime)
