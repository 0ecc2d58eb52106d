pkg_check_modules(HIREDIS REQUIRED IMPORTED_TARGET hiredis)

add_custom_command(
  OUTPUT plain.pb.cc plain.pb.h plain.grpc.pb.cc plain.grpc.pb.h
  COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
          --cpp_out=. --grpc_out=. plain.proto
  DEPENDS plain.proto)

add_executable(sherwood-bench
  contest.cc durability_bench.cc elastic_bench.cc load.cc main.cc
  network_bench.cc overhead_bench.cc own_cluster.cc plain_grpc.cc raw_tcp.cc
  redis.cc soak.cc storage_bench.cc stream_bench.cc workloads_bench.cc
  plain.pb.cc plain.grpc.pb.cc)
target_include_directories(sherwood-bench SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(sherwood-bench PRIVATE
  sherwood_cli sherwood_client sherwood_shard gRPC::grpc++ protobuf::libprotobuf
  absl::synchronization CLI11::CLI11 PkgConfig::HIREDIS)
add_dependencies(sherwood-bench sherwood-server)
install(TARGETS sherwood-bench)
sherwood_compile_unoptimized(main.cc)
sherwood_compile_apart(plain.pb.cc plain.grpc.pb.cc storage_bench.cc)
