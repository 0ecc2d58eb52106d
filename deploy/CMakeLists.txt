# What a host that runs servers needs, beside the programs.
install(PROGRAMS sherwood-credentials TYPE BIN COMPONENT runtime)
install(FILES systemd/server.toml prometheus/alerts.yaml grafana/sherwood.json
        DESTINATION ${CMAKE_INSTALL_DATADIR}/sherwood COMPONENT runtime)
install(FILES systemd/sherwood-server.service
        DESTINATION lib/systemd/system COMPONENT runtime)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE RENAME copyright
        DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT runtime)
configure_file(sherwood-credentials
               ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/sherwood-credentials COPYONLY)

# `cpack` makes sherwood from the runtime component, and sherwood-dev from the
# rest.
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Sherwood project" CACHE STRING "The packages' maintainer")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "sparse parameter server for embedding tables")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE
    GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_DEBIAN_RUNTIME_PACKAGE_NAME sherwood)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_SECTION database)
set(CPACK_DEBIAN_RUNTIME_DESCRIPTION "The server, its systemd unit, and the sherwood command.")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_DEPENDS "ca-certificates, openssl (>= 3), passwd")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_CONTROL_EXTRA postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_RUNTIME_PACKAGE_CONTROL_EXTRA
     PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/debian/)

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME sherwood-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "The C++ client, its CMake package, and the .proto files.")
# gRPC's CMake package insists on its compiler plugins.
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS
    "libabsl-dev, libgrpc++-dev, libprotobuf-dev, libssl-dev, protobuf-compiler-grpc")
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_RECOMMENDS sherwood)
include(CPack)
