// Presents the results of a comparison as text, as an SVG picture or as JSON.
#pragma once

#include "tools/compare/comparison.hpp"
#include "tools/output/style.hpp"

namespace gpubind {

std::string results_text(const Comparison& comparison, const Style& style);
std::string results_svg(const Comparison& comparison, std::string_view job);
std::string results_json(const Comparison& comparison, bool interrupted);

// Returns the last few lines of a run's output, made safe to print on a terminal.
std::vector<std::string> last_lines(std::string_view output);

// Formats the last lines of a side's failed run, and names the file that has more.
std::string draw_last_lines(const Side& side);

// Returns the first few messages that gpubind itself has printed into a run's output.
std::vector<std::string> own_messages(std::string_view output);

} // namespace gpubind
