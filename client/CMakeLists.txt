add_library(sherwood_client STATIC
  admin.cc attachment_calls.cc checkpoint_calls.cc client.cc cluster.cc
  copy_call.cc membership.cc restore_call.cc save_call.cc table_registry.cc table_shares.cc
  calls/call.cc calls/pieces.cc calls/pooled_pull.cc calls/pull_call.cc
  calls/scan_call.cc calls/worker_pool.cc calls/write_call.cc
  transport/exchange.cc transport/followers.cc transport/fork_guard.cc
  transport/tls_probe.cc describe_servers.cc router.cc compare_copies.cc
  $<TARGET_OBJECTS:sherwood_channel>)
target_include_directories(sherwood_client
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(sherwood_client
  PUBLIC sherwood_core
  PRIVATE sherwood_batch sherwood_transport gRPC::grpc++ absl::flat_hash_map)
sherwood_install(sherwood_client client)
