#pragma once

#include <algorithm>
#include <span>

#include "cli/formats/converter.h"
#include "cli/formats/format.h"
#include "core/command_line.h"

namespace sherwood::cli {

// --format, which takes one of `own_names`, in the order of Format, or one of
// Python's formats.
inline void AddFormat(CLI::App& command, std::span<const char* const> own_names,
                      std::optional<formats::Format>& own,
                      std::optional<formats::PythonFormat>& python,
                      const char* help) {
  std::vector<std::string> all(own_names.begin(), own_names.end());
  all.insert(all.end(), formats::kPythonFormatNames.begin(),
             formats::kPythonFormatNames.end());
  const auto set = [&, all, owns = own_names.size()](const std::string& name) {
    const size_t index = std::ranges::find(all, name) - all.begin();
    if (index < owns) {
      own = static_cast<formats::Format>(index);
    } else {
      python = static_cast<formats::PythonFormat>(index - owns);
    }
  };
  command.add_option_function<std::string>("--format", set, help)
      ->check(CLI::IsMember(all));
}

}  // namespace sherwood::cli
