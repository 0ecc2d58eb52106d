#include "cli/import_command.h"

#include <functional>

#include "cli/command_support.h"
#include "cli/progress_bar.h"
#include "cli/text_table.h"
#include "core/status.h"

namespace sherwood::cli {
namespace {

using formats::Contents;
using formats::Source;

// Empty if there is no such table.
absl::StatusOr<std::optional<Table>> FindTable(const Client& client,
                                               const std::string& name) {
  const absl::StatusOr<Table> table = client.OpenTable(name);
  if (absl::IsNotFound(table.status())) return std::nullopt;
  return table;
}

// The settings that the flags give a new table with rows of `dim`. If there is
// a table already, they must all be true of it.
absl::StatusOr<TableConfig> ConfigForImport(
    const Arguments& arguments, const std::optional<Table>& existing,
    uint32_t dim) {
  TableConfig base =
      existing ? existing->config() : TableConfig{arguments.table};
  base.dim = dim;
  ASSIGN_OR_RETURN(TableConfig wanted, WithFlags(arguments, base));
  if (!existing || existing->config() == wanted) return wanted;
  return absl::AlreadyExistsError(
      absl::StrCat("table '", arguments.table, "' exists, and its ",
                   Differences(existing->config(), wanted)));
}

absl::StatusOr<Contents> CheckRows(const Source& source) {
  ProgressBar bar("Checking");
  return source.Check(std::bind_front(&ProgressBar::Update, &bar));
}

absl::Status LoadRows(const Source& source, const Contents& contents,
                      const Table& table) {
  ProgressBar bar("Loading");
  const auto assign = [&](auto keys, auto rows) {
    return table.Assign(keys, rows);
  };
  return Within("the import is incomplete, and can be run again",
                source.Load(contents, assign,
                            std::bind_front(&ProgressBar::Update, &bar)));
}

void PrintImported(const Arguments& arguments, const Source& source,
                   const Contents& contents, bool created,
                   uint64_t table_rows) {
  std::string text =
      absl::StrCat("Imported ", CountOf(contents.rows, "row"), " of dim ",
                   contents.dim, " from ", ToString(source.format()), " into ",
                   created ? "new " : "", "table '", arguments.table,
                   "', which now has ", CountOf(table_rows, "row"), ".\n");
  if (contents.key_type == formats::KeyType::kString)
    text +=
        "The keys were hashed as strings; 'get' finds them with --strings.\n";
  if (contents.skipped_rows > 0) {
    text += "Skipped " + CountOf(contents.skipped_rows, "row") +
            " that Paddle had not admitted.\n";
  }
  Print(arguments,
        {{"table", arguments.table},
         {"created", created},
         {"format", ToString(source.format())},
         {"dim", contents.dim},
         {"key_type", ToString(contents.key_type)},
         {"rows", contents.rows},
         {"skipped_rows", contents.skipped_rows},
         {"table_rows", table_rows}},
        text);
}

}  // namespace

absl::Status Import(const Arguments& arguments, const ImportOptions& options) {
  ASSIGN_OR_RETURN(const Source source,
                   Source::Open({options.file, arguments.dim, options.key_type,
                                 options.paddle_rule}));
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(std::optional<Table> table,
                   FindTable(client, arguments.table));
  // Reading may take minutes, so a wrong flag is refused first.
  RETURN_IF_ERROR(
      ConfigForImport(arguments, table, table ? table->dim() : 1).status());

  ASSIGN_OR_RETURN(const Contents contents, CheckRows(source));
  ASSIGN_OR_RETURN(const TableConfig config,
                   ConfigForImport(arguments, table, contents.dim));
  const bool created = !table;
  if (!table) {
    ASSIGN_OR_RETURN(table, client.CreateTable(config));
  }
  RETURN_IF_ERROR(LoadRows(source, contents, *table));
  ASSIGN_OR_RETURN(const uint64_t table_rows, table->Size());

  PrintImported(arguments, source, contents, created, table_rows);
  return absl::OkStatus();
}

}  // namespace sherwood::cli
