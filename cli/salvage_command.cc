#include "cli/salvage_command.h"

#include <spdlog/spdlog.h>

#include <filesystem>

#include "base/printable.h"
#include "base/status.h"
#include "cli/command_support.h"
#include "cli/text_table.h"
#include "server/checkpoints/salvage.h"

namespace sherwood::cli {

absl::Status Salvage(const Arguments& arguments,
                     const SalvageOptions& options) {
  std::error_code ignored;
  std::filesystem::path folder =
      std::filesystem::absolute(arguments.checkpoint, ignored)
          .lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  const std::string name = folder.filename();
  if (std::filesystem::exists(folder / "catalog", ignored))
    return Invalid(
        arguments.checkpoint,
        " is a data directory: name the new checkpoint's folder first");
  spdlog::set_level(spdlog::level::off);  // A server's log has no place here.
  FileSystem& files = FileSystem::Real();
  ASSIGN_OR_RETURN(
      const Salvaged salvaged,
      SalvageCluster(files, options.data_dirs,
                     CheckpointDirectory(files, folder.parent_path(),
                                         /*on_demand=*/true),
                     name, options.partial));
  uint64_t rows = 0;
  for (const Manifest::Table& table : salvaged.manifest.tables)
    rows += table.usage.rows;
  std::string text;
  for (const std::string& warning : salvaged.warnings)
    text += Printable(warning) + ".\n";
  Print(arguments,
        {{"name", name},
         {"tables", salvaged.manifest.tables.size()},
         {"rows", rows},
         {"lost_slots", salvaged.lost_slots},
         {"warnings", salvaged.warnings}},
        absl::StrCat(text, "Saved checkpoint '", name, "', with ",
                     CountOf(rows, "row"), " in ",
                     CountOf(salvaged.manifest.tables.size(), "table"),
                     ". Restore it in a new cluster.\n"));
  return absl::OkStatus();
}

}  // namespace sherwood::cli
