#include "cli/import_command.h"

#include "absl/strings/str_join.h"
#include "base/printable.h"
#include "base/status.h"
#include "cli/command_support.h"
#include "cli/interruptible.h"
#include "cli/progress_bar.h"
#include "cli/text_table.h"

namespace sherwood::cli {
namespace {

using formats::Contents;
using formats::Source;

// Returns nothing if there is no such table.
absl::StatusOr<std::optional<Table>> FindTable(const Client& client,
                                               const std::string& name) {
  const absl::StatusOr<Table> table = client.OpenTable(name);
  if (absl::IsNotFound(table.status())) return std::nullopt;
  return table;
}

// Returns the settings that the flags give a new table with rows of `dim`. If
// there is a table already, they must all be true of it.
absl::StatusOr<TableConfig> ConfigForImport(
    const Arguments& arguments, const TableFlags& flags,
    const std::optional<Table>& existing, uint32_t dim) {
  TableConfig base =
      existing ? existing->config() : TableConfig{arguments.table};
  base.dim = dim;
  ASSIGN_OR_RETURN(TableConfig wanted, WithFlags(flags, base));
  if (!existing || existing->config() == wanted) return wanted;
  return absl::AlreadyExistsError(
      absl::StrCat("table '", arguments.table, "' exists, and its ",
                   Differences(existing->config(), wanted)));
}

// Counts in `written` the rows that the servers have confirmed.
absl::Status LoadRows(const Source& source, const Contents& contents,
                      const Table& table, uint64_t& written) {
  const auto assign = [&](auto keys, auto rows) {
    RETURN_IF_ERROR(Interruptible::Check());
    RETURN_IF_ERROR(table.Assign(keys, rows));
    written += keys.size();
    return absl::OkStatus();
  };
  return WithBar("Loading", [&](auto progress) {
    return source.Load(contents, assign, progress);
  });
}

// Drops a table that the import has made, and says how things stand.
std::string CleanUp(const Client& client, const std::string& table,
                    bool created, uint64_t written, uint64_t rows) {
  if (!created) {
    return absl::StrCat(
        "the first ", WithCommas(written), " of ", CountOf(rows, "row"),
        " were written to table '", table,
        "', and perhaps some of the next; run the import again to finish it");
  }
  const absl::Status dropped = client.admin().DropTable(table);
  if (dropped.ok() || absl::IsNotFound(dropped))
    return absl::StrCat("the new table '", table, "' was dropped again");
  return absl::StrCat("the new table '", table,
                      "' is incomplete, and could not be dropped; drop it, or "
                      "run the import again");
}

std::string Describe(const Source& source, const Contents& contents) {
  constexpr size_t kShownValues = 6;
  const bool strings = contents.key_type == formats::KeyType::kString;
  std::string text = "Read as " + Printable(source.reading()) + ".\n";
  if (contents.rows == 0) return text;
  const auto shown = std::span(contents.first_row)
                         .first(std::min<size_t>(contents.dim, kShownValues));
  absl::StrAppend(
      &text, "The first row has the ", strings ? "string" : "integer", " key '",
      Printable(contents.first_key.substr(0, 100)), "' and the values ",
      absl::StrJoin(shown, " "), contents.dim > kShownValues ? " ...\n" : "\n");
  if (strings)
    text +=
        "The keys were hashed as strings; 'get' finds them with --strings.\n";
  if (contents.repeated_keys == 0) return text + "No key is repeated.\n";
  return absl::StrCat(
      text, "Repeated keys: ", CountOf(contents.repeated_keys, "row"),
      " had the key of an earlier one, and the last row of each key wins.\n");
}

void PrintImported(const Arguments& arguments, const Source& source,
                   const Contents& contents, bool created,
                   uint64_t table_rows) {
  std::string text = absl::StrCat(
      "Imported ", CountOf(contents.rows, "row"), " of dim ", contents.dim,
      " from ", ToString(source.format()), " into ", created ? "new " : "",
      "table '", arguments.table, "', which now has ",
      CountOf(table_rows, "row"), ".\n", Describe(source, contents));
  if (contents.skipped_rows > 0) {
    absl::StrAppend(&text, "Skipped ", CountOf(contents.skipped_rows, "row"),
                    source.format() == formats::Format::kPaddle
                        ? " that Paddle had not admitted.\n"
                        : " with the key </s>, which is no integer.\n");
  }
  const Json first_row = {{"key", contents.first_key},
                          {"values", contents.first_row}};
  Print(arguments,
        {{"table", arguments.table},
         {"created", created},
         {"format", ToString(source.format())},
         {"dim", contents.dim},
         {"key_type",
          formats::kKeyTypeNames[static_cast<size_t>(contents.key_type)]},
         {"rows", contents.rows},
         {"skipped_rows", contents.skipped_rows},
         {"table_rows", table_rows},
         {"reading", source.reading()},
         {"first_row", contents.rows > 0 ? first_row : Json()},
         {"repeated_keys", contents.repeated_keys}},
        text);
}

}  // namespace

absl::Status Import(const Arguments& arguments, const ImportOptions& options) {
  formats::SourceOptions source_options = options.source;
  source_options.dim = options.table.dim;
  ASSIGN_OR_RETURN(Source source, Source::Open(source_options));
  ASSIGN_OR_RETURN(const Client client, Connect(arguments));
  ASSIGN_OR_RETURN(std::optional<Table> table,
                   FindTable(client, arguments.table));
  // Reading may take minutes, so a wrong flag is refused first.
  ASSIGN_OR_RETURN(TableConfig config,
                   ConfigForImport(arguments, options.table, table,
                                   table ? table->dim() : 1));
  source.set_dtype(config.dtype);
  ASSIGN_OR_RETURN(const Contents contents,
                   WithBar("Checking", [&](auto progress) {
                     return source.Check(progress);
                   }));
  ASSIGN_OR_RETURN(
      config, ConfigForImport(arguments, options.table, table, contents.dim));

  const Interruptible interruptible;
  bool created = false;
  if (!table) {
    const internal::Interruption not_yet([] { return false; });
    // A table that another process has made meanwhile is not ours to drop.
    const absl::StatusOr<Table> made =
        client.CreateTable(config, {.exist_ok = false});
    created = made.ok();
    ASSIGN_OR_RETURN(table, absl::IsAlreadyExists(made.status())
                                ? client.CreateTable(config)
                                : made);
  }
  uint64_t written = 0;
  if (const absl::Status loaded = LoadRows(source, contents, *table, written);
      !loaded.ok()) {
    return {loaded.code(),
            absl::StrCat(loaded.message(), "; ",
                         CleanUp(client, arguments.table, created, written,
                                 contents.rows))};
  }
  ASSIGN_OR_RETURN(const uint64_t table_rows, table->Size());
  PrintImported(arguments, source, contents, created, table_rows);
  return absl::OkStatus();
}

}  // namespace sherwood::cli
