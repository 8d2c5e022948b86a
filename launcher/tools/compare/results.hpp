// A comparison as text, as a picture and as JSON.
#pragma once

#include "tools/compare/comparison.hpp"
#include "tools/output/style.hpp"

namespace gpubind {

std::string results_text(const Comparison& comparison, const Style& style);
std::string results_svg(const Comparison& comparison, std::string_view job);
std::string results_json(const Comparison& comparison, bool interrupted);

// The end of a run's output, fit for a terminal.
std::vector<std::string> last_lines(std::string_view output);
std::string draw_last_lines(const Side& side);

// The first few of gpubind's own lines in it.
std::vector<std::string> own_messages(std::string_view output);

} // namespace gpubind
