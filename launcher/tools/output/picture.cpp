#include "tools/output/picture.hpp"

#include "tools/output/emit.hpp"
#include "tools/output/layout.hpp"

namespace gpubind {
namespace {

std::string draw_cores(const DomainLayout& domain, size_t cell_width, const Style& style) {
  constexpr std::string_view label = "| cores";
  std::string text(label);
  size_t column = label.size();
  for (const CoreCell& cell : domain.cores) {
    size_t width = cell_width + (cell.starts_cache ? 2 : 1);
    if (column + width > line_width) {
      text += "\n" + pad("|", label.size());
      column = label.size();
      width = cell_width + 1;
    }
    const std::string mark = cell.label();
    text += std::string(width - mark.size(), ' ');
    text += cell.use == CoreCell::Use::rank ? style.paint(mark, colour_of_rank(cell.rank)) : mark;
    column += width;
  }
  return text + "\n";
}

std::string draw_device(const DeviceLine& device, const Style& style) {
  const std::string label =
      cat("| ", pad(device.name.substr(0, 24), 14), " ", device.address, "  ");
  return label +
         join(wrap(device.use, line_width - label.size()), "\n" + pad("|", label.size()),
              [&](const std::string& line) {
                return device.first_rank ? style.paint(line, colour_of_rank(*device.first_rank))
                                         : line;
              }) +
         "\n";
}

std::string name_gpu(const GrantedGpu& granted) {
  return granted.gpu != nullptr ? cat(granted.gpu->index) : granted.name + "?";
}

} // namespace

std::string draw_node(const Machine& machine, const Job& job, const Plan& plan,
                      const Style& style) {
  const std::vector<DomainLayout> domains = lay_out(machine, job, plan);
  const size_t cell_width = cat(plan.ranks.back().rank.value_or(LocalRank{})).size();
  std::string text = summarise(machine, plan) + "\n\n";
  for (const DomainLayout& domain : domains) {
    text += cat("+- ", domain.title, " ");
    text += std::string(line_width - domain.title.size() - 4, '-') + "\n";
    for (const std::string& line : wrap(domain.cpus, line_width - 2))
      text += "| " + line + "\n";
    text += draw_cores(domain, cell_width, style);
    for (const DeviceLine& device : domain.devices)
      text += draw_device(device, style);
  }
  text += cat("+", std::string(line_width - 1, '-'), "\n", legend_for(domains), "\n");
  for (const std::string& line : describe_links(machine))
    text += hang("Links: ", line);
  return text;
}

std::string draw_ranks(const Plan& plan, const Style& style) {
  std::vector<TableRow> rows{{{"RANK", "GPUS", "CORES", "CPUS", "MEMORY", "NIC"}}};
  for (const Placement& rank : plan.ranks)
    rows.push_back(
        {{rank.rank ? cat(*rank.rank) : "-",
          rank.gpus.empty() ? "-" : join(rank.gpus, ",", name_gpu),
          rank.cores > 0 ? cat(rank.cores) : "all", cat(rank.cpus), cat(rank.memory_nodes),
          rank.nics.empty() ? "-" : join(rank.nics, ",", &Nic::name)},
         colour_of_rank(static_cast<int>(rank.rank.value_or(LocalRank{})))});
  return draw_table(rows, style);
}

std::string draw_variables(const Placement& rank) {
  return join(rank.variables, "", [](const Assignment& variable) {
    return cat(variable.name, "=", terminal_word(variable.value), "\n");
  });
}

} // namespace gpubind
