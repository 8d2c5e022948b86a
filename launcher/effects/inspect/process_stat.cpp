#include "effects/inspect/process_stat.hpp"

#include "core/text.hpp"
#include "system/files.hpp"
#include "system/process.hpp"

#include <sys/sysmacros.h>

namespace gpubind {
namespace {

// As proc(5) numbers them.
enum class Field { state = 3, terminal = 7, start_time = 22 };

std::string read_field(pid_t pid, Field field) {
  const std::string line = read_attribute(process_path(pid, "stat"));
  const size_t name_end = line.rfind(") ");
  if (name_end == std::string::npos)
    return "";
  std::string_view rest = std::string_view(line).substr(name_end + 2);
  for (int number = static_cast<int>(Field::state); number < static_cast<int>(field); ++number)
    take_field(rest, ' ');
  return std::string(take_field(rest, ' '));
}

} // namespace

bool is_alive(pid_t pid) {
  const std::optional<Process> process = read_process(pid);
  return process && !process->ended;
}

bool is_stopped(pid_t pid) {
  return read_field(pid, Field::state) == "T";
}

bool has_pseudo_terminal(pid_t pid) {
  constexpr unsigned pts_major = 136;
  return major(parse_number<unsigned>(read_field(pid, Field::terminal)).value_or(0)) == pts_major;
}

std::string start_time(pid_t pid) {
  return read_field(pid, Field::start_time);
}

} // namespace gpubind
