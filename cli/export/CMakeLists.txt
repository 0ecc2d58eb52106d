target_sources(sherwood_formats PRIVATE
  formats/converter.cc formats/python_writer.cc formats/replacement.cc)
target_sources(sherwood_commands PRIVATE
  export/changes.cc export/read_checkpoint.cc export/saved_rows.cc)
