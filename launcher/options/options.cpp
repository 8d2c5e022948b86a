#include "options/options.hpp"

#include "planner/lists.hpp"

namespace gpubind {

std::string Option::variable() const {
  std::string variable = cat("GPUBIND_", name);
  for (char& c : variable)
    c = c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return variable;
}

bool Option::applies_to(Command command) const {
  if (command == Command::ask)
    return reach != Reach::command;
  // `compare` runs its job with the options that it is given.
  return has_field(commands, name_of(command)) ||
         (command == Command::compare && reach != Reach::command);
}

bool Option::only_looks() const {
  return reach == Reach::command ||
         has_field("topology,config,cache,verbose,no-shim,local-rank,local-size,log,report", name);
}

std::vector<OptionGroup> option_groups() {
  std::vector<OptionGroup> groups;
  for (const auto part : {gpu_options(), placement_options(), general_options()})
    groups.insert(groups.end(), part.begin(), part.end());
  return groups;
}

std::span<const Option> options() {
  static const std::vector<Option> table = [] {
    std::vector<Option> rows;
    for (const OptionGroup& group : option_groups())
      rows.insert(rows.end(), group.options.begin(), group.options.end());
    return rows;
  }();
  return table;
}

const Option* find_option(std::string_view name) {
  const std::string plain = replace_all(to_lower(name), "_", "-");
  const auto table = options();
  const auto found = std::ranges::find(table, plain, &Option::name);
  return found == table.end() ? nullptr : &*found;
}

std::string suggest_option(std::string_view name, std::string_view prefix) {
  if (name.size() < 3)
    return "; options have long names, which `gpubind --help` lists";
  const auto distance = [start = name.substr(0, 32)](const Option& option) {
    return edit_distance(start, option.name);
  };
  const Option& nearest = *std::ranges::min_element(options(), {}, distance);
  return distance(nearest) <= 2 ? cat("; did you mean ", prefix, nearest.name, "?")
                                : "; `gpubind --help` lists the options";
}

void Setting::apply(Request& request) const {
  try {
    if (value.size() > max_list_size)
      fail("the value is longer than the limit of ", max_list_size / 1024, " KiB; shorten it");
    if (trim(value).empty() && !option->value.empty())
      fail("the value is empty; give ", option->value);
    option->parse(request, trim(value));
  } catch (const Error& error) {
    fail(origin, ": ", error.what());
  }
}

bool names_file(const Setting& setting) {
  const std::string_view value = trim(setting.value);
  if (setting.option == find_option("log"))
    return !equal_ignoring_case(value, "syslog") && !parse_switch(value).has_value();
  return setting.option->value == "FILE" && value != "example";
}

std::string_view name_of(Command command) {
  constexpr std::array names{"run",       "plan",    "status", "fix", "doctor", "selftest",
                             "bandwidth", "compare", "report", "ask", "help",   "version"};
  return names[static_cast<size_t>(command)];
}

} // namespace gpubind
