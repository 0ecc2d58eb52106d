add_library(sherwood_storage STATIC
  memory/row_memory.cc
  optimizer/initializer.cc optimizer/optimizer.cc
  slot/seen_writes.cc slot/slot.cc
  table/block_map.cc table/key_map.cc table/packed_rows.cc table/row_map.cc
  table/stored_table.cc)
target_link_libraries(sherwood_storage
  PUBLIC sherwood_core absl::flat_hash_map PkgConfig::HIGHWAY
  PRIVATE tsl::robin_map)
sherwood_optimize_when_sanitized(sherwood_storage)
# Highway includes these again for each instruction set.
sherwood_compile_apart(optimizer/initializer.cc optimizer/optimizer.cc)
