// The words and numbers that a report's forms share.

#pragma once

#include <string>
#include <vector>

#include "cli/inspect/report.h"

namespace sherwood::inspect {

struct DeathName {
  const char* field;
  const char* label;
};
inline constexpr std::array<DeathName, kDeaths> kDeathNames = {
    {{"never_pushed", "never pushed to"},
     {"initial", "at their initial value"},
     {"zero", "all zero"},
     {"not_finite", "not finite"},
     {"total", "any of these"}}};

struct NamedSpread {
  const char* title;
  const char* meaning;
  Spread Report::* spread;
};
inline constexpr std::array<NamedSpread, 3> kSpreads = {
    {{"Counts", "occurrences in pushes", &Report::counts},
     {"Ages", "time since the last write, on the table's clock", &Report::ages},
     {"Norms", "length of the weights", &Report::norms}}};

// Formats a number with three digits, or all those before the point.
std::string Rounded(double number);
// Formats a share, as 0% or 100% only if it is exactly that.
std::string Percent(double share);
std::string Printed(double value, Unit unit);
std::string LabelOf(const Spread::Bin& bin, Unit unit);

// The key, count, age and norm.
std::vector<std::string> CellsOf(const HotRow& row);

// These are sentences. The first says which figures are estimates.
std::string SampleNote(const Report& report);
std::string HottestNote(const Report& report);  // It may be empty.
std::string SpectrumNote(const Spectrum& spectrum);
// What looks wrong with the table.
std::vector<std::string> FindingsOf(const Report& report);

}  // namespace sherwood::inspect
