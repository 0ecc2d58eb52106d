# The parts that need no gRPC.
add_library(sherwood_transport STATIC
  credentials.cc identity.cc lane_protocol.cc lane_region.cc)
target_link_libraries(sherwood_transport PUBLIC sherwood_proto OpenSSL::SSL)
sherwood_install(sherwood_transport transport)

# For the client, and for servers that call each other and etcd.
add_library(sherwood_channel OBJECT channel.cc lane_pool.cc name_watch.cc)
sherwood_compile_apart(channel.cc)
target_link_libraries(sherwood_channel PUBLIC sherwood_transport gRPC::grpc++)
