add_library(sherwood_storage STATIC
  blob/file_store.cc
  checkpoint/checkpoint.cc checkpoint/checkpoint_directory.cc checkpoint/fold.cc
  checkpoint/manifest.cc checkpoint/pinning.cc checkpoint/publishing.cc
  checkpoint/removing.cc checkpoint/rows_file.cc
  cold/cold_file.cc cold/cold_index.cc cold/cold_reads.cc cold/cold_store.cc cold/cold_table.cc
  file/direct_reads.cc file/encoding.cc file/file_system.cc file/frames.cc file/new_file.cc
  log/log.cc log/replay.cc
  memory/block_pool.cc memory/row_memory.cc
  optimizer/initializer.cc optimizer/optimizer.cc
  served/served_store.cc served/served_table.cc
  slot/cell.cc slot/change_notes.cc slot/cold_cell.cc slot/record.cc slot/seen_writes.cc
  slot/slot.cc
  table/batch_reader.cc table/batch_writer.cc table/block_map.cc table/change_tracker.cc
  table/cold_hits.cc table/key_map.cc table/packed_rows.cc table/row_format.cc table/row_map.cc
  table/robin_map_layout.cc table/stored_table.cc table/tiers.cc)
target_include_directories(sherwood_storage PRIVATE ${XXHASH_INCLUDE_DIRS})
target_link_libraries(sherwood_storage
  PUBLIC sherwood_batch absl::btree absl::flat_hash_map absl::flat_hash_set
         absl::inlined_vector PkgConfig::HIGHWAY
  PRIVATE tsl::robin_map)
sherwood_optimize_when_sanitized(sherwood_storage)
# Highway includes these again for each instruction set.
sherwood_compile_apart(optimizer/initializer.cc optimizer/optimizer.cc)
sherwood_compile_apart(table/robin_map_layout.cc)
set_source_files_properties(table/robin_map_layout.cc PROPERTIES COMPILE_OPTIONS -fno-access-control)
if(SHERWOOD_FUZZ)
  target_compile_definitions(sherwood_storage PRIVATE SHERWOOD_FUZZ)
endif()
