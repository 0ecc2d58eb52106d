set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
foreach(name admin checkpoints feed rows)
  set(stem ${generated}/sherwood/v1/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR}
            --experimental_allow_proto3_optional
            --cpp_out=${generated}
            sherwood/v1/${name}.proto
    DEPENDS sherwood/v1/admin.proto sherwood/v1/checkpoints.proto
            sherwood/v1/feed.proto sherwood/v1/rows.proto)
  list(APPEND messages ${stem}.pb.cc)
endforeach()

add_library(sherwood_proto STATIC ${messages} table_codec.cc wire.cc)
sherwood_compile_apart(${messages})
target_include_directories(sherwood_proto SYSTEM
  PUBLIC $<BUILD_INTERFACE:${generated}>)
target_link_libraries(sherwood_proto PUBLIC sherwood_core protobuf::libprotobuf)
sherwood_install(sherwood_proto proto)

install(DIRECTORY sherwood DESTINATION ${CMAKE_INSTALL_DATADIR}/sherwood/proto)
