// The SVG elements and colours that the pictures of `plan` and `compare` share.
#pragma once

#include "planner/text.hpp"

namespace gpubind::svg {

constexpr int margin = 14;
constexpr std::string_view ink = "#22272e";
constexpr std::string_view faint_ink = "#59636e";

inline std::string escape(std::string_view text) {
  return replace_all(replace_all(replace_all(text, "&", "&amp;"), "<", "&lt;"), ">", "&gt;");
}

inline std::string text_at(int x, int y, std::string_view text, std::string_view fill,
                           std::string_view extra = "") {
  return cat("<text x='", x, "' y='", y, "' fill='", fill, "'", extra, ">", escape(text),
             "</text>\n");
}

inline std::string box_at(int x, int y, int width, int height, std::string_view fill) {
  return cat("<rect x='", x, "' y='", y, "' width='", width, "' height='", height,
             "' rx='4' fill='", fill, "'/>\n");
}

inline std::string document(int width, int height, std::string_view title, std::string_view body) {
  return cat(
      "<svg xmlns='http://www.w3.org/2000/svg' width='", width, "' height='", height,
      "' viewBox='0 0 ", width, " ", height,
      "' font-family='DejaVu Sans Mono, Menlo, Consolas, monospace' font-size='12'>\n<title>",
      escape(title), "</title>\n", box_at(0, 0, width, height, "#fff"), body, "</svg>\n");
}

} // namespace gpubind::svg
