add_library(sherwood_core STATIC
  bags.cc half.cc key.cc settings.cc weight_codec.cc)
target_include_directories(sherwood_core
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(sherwood_core PUBLIC sherwood_base sherwood_os)
sherwood_optimize_when_sanitized(sherwood_core)
sherwood_install(sherwood_core core)
