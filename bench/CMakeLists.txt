pkg_check_modules(HIREDIS REQUIRED IMPORTED_TARGET hiredis)

add_executable(sherwood-bench
  durability_bench.cc elastic_bench.cc follower_bench.cc frozen_bench.cc load.cc main.cc
  overhead_bench.cc own_cluster.cc redis.cc soak.cc storage_bench.cc stream_bench.cc
  spill/cold_bench.cc spill/rocksdb_peer.cc spill/spill_bench.cc
  step/baseline_client.cc step/baseline_server.cc step/baseline_table.cc
  step/contenders.cc step/race.cc step/reference.cc step/step_bench.cc step/workload.cc)
target_link_libraries(sherwood-bench PRIVATE
  sherwood_cli sherwood_client sherwood_shard gRPC::grpc++ absl::synchronization
  sherwood_frozen_writer CLI11::CLI11 PkgConfig::HIREDIS)
option(SHERWOOD_ROCKSDB "Give the benchmark of spilling its peer, which needs RocksDB" OFF)
if(SHERWOOD_ROCKSDB)
  pkg_check_modules(ROCKSDB REQUIRED rocksdb)
  target_include_directories(sherwood-bench SYSTEM PRIVATE ${ROCKSDB_INCLUDE_DIRS})
  target_link_libraries(sherwood-bench PRIVATE ${ROCKSDB_LINK_LIBRARIES})
  target_compile_definitions(sherwood-bench PRIVATE SHERWOOD_HAS_ROCKSDB)
endif()
add_dependencies(sherwood-bench sherwood-server)
install(TARGETS sherwood-bench)
sherwood_compile_unoptimized(main.cc)
# In a large file the compiler runs out of budget for inlining their loops.
sherwood_compile_apart(frozen_bench.cc storage_bench.cc
                       step/baseline_client.cc step/baseline_table.cc)
