add_library(sherwood_formats STATIC
  cells.cc converter.cc format.cc frozen_reader.cc frozen_writer.cc
  input_file.cc npy_header.cc npy_reader.cc
  output_file.cc paddle_reader.cc python_reader.cc python_writer.cc replacement.cc
  row_sink.cc row_writer.cc source.cc text_layout.cc text_reader.cc)
target_link_libraries(sherwood_formats
  PUBLIC sherwood_core PRIVATE sherwood_frozen_writer absl::str_format ZLIB::ZLIB)
