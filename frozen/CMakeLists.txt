add_library(sherwood_frozen STATIC
  checked_pages.cc finder.cc format.cc frozen_table.cc mapping.cc table_file.cc)
target_include_directories(sherwood_frozen
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(sherwood_frozen PUBLIC sherwood_core)
sherwood_optimize_when_sanitized(sherwood_frozen)
sherwood_install(sherwood_frozen frozen)
if(SHERWOOD_FUZZ)
  target_compile_definitions(sherwood_frozen PRIVATE SHERWOOD_FUZZ)
endif()

add_library(sherwood_frozen_writer STATIC pilots.cc writer.cc)
target_link_libraries(sherwood_frozen_writer PUBLIC sherwood_frozen)
sherwood_optimize_when_sanitized(sherwood_frozen_writer)
