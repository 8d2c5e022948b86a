// The look of terminal output: 80 columns, and colour only where it is welcome.
#pragma once

#include "planner/environment.hpp"
#include "planner/text.hpp"

namespace gpubind {

constexpr size_t line_width = 80;

struct Colour {
  int terminal; // of xterm's 256
  std::string_view web;
};

Colour colour_of_rank(int rank);
constexpr Colour green{34, "#00af00"};
constexpr Colour amber{172, "#d78700"};
constexpr Colour red{160, "#d70000"};

class Style {
public:
  explicit Style(bool coloured = false) : coloured_(coloured) {}
  static Style for_stdout(const Environment& environment);

  [[nodiscard]] std::string paint(std::string_view text, Colour colour) const;

private:
  bool coloured_;
};

// Text that another user may have chosen, made safe for a terminal.
std::string printable(std::string text);

// `45 s`, `12 min` or `3 h`.
std::string time_span(int64_t seconds);

std::string pad(std::string_view text, size_t width);

// Breaks text after spaces and commas into lines of at most `width` characters.
std::vector<std::string> wrap(std::string_view text, size_t width);

// `text` wrapped to the line, with `label` before its first line and blanks before the others.
std::string hang(std::string_view label, std::string_view text);

// Aligned columns. The widest are wrapped until the table fits the line. A row's first cell takes
// its colour, where it has one.
struct TableRow {
  std::vector<std::string> cells;
  std::optional<Colour> colour = {};
};
std::string draw_table(const std::vector<TableRow>& rows, const Style& style);

} // namespace gpubind
