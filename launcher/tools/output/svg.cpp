// Draws a plan as an SVG picture, with a box for each NUMA domain and two boxes in each row.

#include "tools/output/picture.hpp"

#include "tools/output/layout.hpp"
#include "tools/output/style.hpp"
#include "tools/output/svg_shapes.hpp"

#include <utility>

namespace gpubind {

using namespace svg;

namespace {

constexpr int box_width = 420;
constexpr int line_height = 18;
constexpr int cell_height = 26;
constexpr int device_height = 28;
constexpr size_t box_characters = 54;
constexpr std::string_view unused_fill = "#dfe3e8";

// The box of one domain. Its contents are drawn first, in coordinates of its own, because the boxes
// of a row all get the height of the tallest. `place` then puts the box into the picture.
class DomainBox {
public:
  DomainBox(const DomainLayout& domain, int cell_width) {
    body_ += text_at(margin, y_ += margin + 8, domain.title, ink, " font-weight='bold'");
    for (const std::string& line : wrap(domain.cpus, box_characters))
      body_ += text_at(margin, y_ += line_height, line, faint_ink);
    y_ += 10;
    draw_cores(domain.cores, cell_width);
    for (const DeviceLine& device : domain.devices)
      draw_device(device);
  }

  [[nodiscard]] int height() const { return y_ + margin - 4; }

  [[nodiscard]] std::string place(int x, int y, int height) const {
    return cat("<g transform='translate(", x, " ", y, ")'>\n",
               box_at(0, 0, box_width, height, "#f3f5f7"), body_, "</g>\n");
  }

private:
  void draw_cores(const std::vector<CoreCell>& cores, int width) {
    int x = margin;
    for (const CoreCell& cell : cores) {
      x += cell.starts_cache ? 8 : 0;
      if (x + width > box_width - margin) {
        x = margin;
        y_ += cell_height + 3;
      }
      const bool owned = cell.use == CoreCell::Use::rank;
      body_ +=
          box_at(x, y_, width, cell_height, owned ? colour_of_rank(cell.rank).web : unused_fill);
      body_ += text_at(x + width / 2, y_ + 17, cell.label(), owned ? "#fff" : faint_ink,
                       " text-anchor='middle'");
      x += width + 3;
    }
    y_ += cell_height + 10;
  }

  void draw_device(const DeviceLine& device) {
    constexpr int name_width = 124;
    const auto& rank = device.first_rank;
    body_ += box_at(margin, y_, name_width, 24, rank ? colour_of_rank(*rank).web : unused_fill);
    body_ += text_at(margin + 6, y_ + 16, device.name.substr(0, 16), rank ? "#fff" : faint_ink);
    body_ += text_at(margin + name_width + 10, y_ + 16, device.address, faint_ink);
    y_ -= line_height;
    for (const std::string& line : wrap(device.use, 21))
      body_ += text_at(margin + name_width + 116, (y_ += line_height) + 16, line, ink);
    y_ += device_height;
  }

  std::string body_;
  int y_ = 0;
};

} // namespace

std::string draw_svg(const Machine& machine, const Job& job, const Plan& plan) {
  const std::vector<DomainLayout> domains = lay_out(machine, job, plan);
  const int cell_width = plan.ranks.size() > 100 ? 36 : 26;
  const std::string title = summarise(machine, plan);
  std::string body = text_at(margin, 26, title, ink, " font-size='14' font-weight='bold'");
  int y = 40;
  for (size_t first = 0; first < domains.size(); first += 2) {
    std::vector<DomainBox> row;
    for (size_t i = first; i < std::min(first + 2, domains.size()); ++i)
      row.emplace_back(domains[i], cell_width);
    const int height = std::max(row.front().height(), row.back().height());
    int x = margin;
    for (const DomainBox& box : row)
      body += box.place(std::exchange(x, x + box_width + margin), y, height);
    y += height + margin;
  }
  body += text_at(margin, y + 8, legend_for(domains), faint_ink);
  for (const std::string& links : describe_links(machine))
    for (const std::string& line : wrap("Links: " + links, 2 * box_characters))
      body += text_at(margin, (y += line_height) + 8, line, ink);
  return document(2 * box_width + 3 * margin, y + 8 + margin, title, body);
}

} // namespace gpubind
