target_sources(sherwood_commands PRIVATE
  export/changes.cc export/read_checkpoint.cc export/saved_rows.cc)
