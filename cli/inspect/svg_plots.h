// The HTML report's plots. Its style sheet has their colours and fonts.

#pragma once

#include <string>

#include "cli/inspect/report.h"

namespace sherwood::inspect {

std::string HtmlEscaped(const std::string& text);

// The spread must not be empty, nor the spectrum all zero.
std::string SvgOf(const Spread& spread);
std::string SvgOf(const Spectrum& spectrum);

}  // namespace sherwood::inspect
