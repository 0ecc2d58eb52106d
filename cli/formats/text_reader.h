#pragma once

#include <string>

#include "absl/status/status.h"
#include "cli/formats/dialect.h"
#include "cli/formats/row_sink.h"

namespace sherwood::formats {

// Reads word2vec, GloVe, CSV or TSV: a key and its values on each line.
absl::Status ReadText(const std::string& path, const Dialect& dialect,
                      RowSink& sink);

}  // namespace sherwood::formats
