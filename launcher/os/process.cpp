#include "os/process.hpp"

#include "os/files.hpp"
#include "planner/text.hpp"

#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>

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

std::string process_path(pid_t pid, std::string_view entry) {
  return cat("/proc/", pid, "/", entry);
}

std::optional<Process> read_process(pid_t pid) {
  // `pid (name) state parent ...`, where the name may hold any character.
  const std::string line = read_attribute(process_path(pid, "stat"));
  const size_t open = line.find('(');
  const size_t close = line.rfind(") ");
  if (open == std::string::npos || close == std::string::npos)
    return std::nullopt;
  std::string_view rest = std::string_view(line).substr(close + 2);
  const std::string_view state = take_field(rest, ' ');
  return Process{pid, parse_number(take_field(rest, ' ')).value_or(0),
                 line.substr(open + 1, close - open - 1), state == "Z" || state == "X"};
}

std::optional<Environment> read_environment(pid_t pid) {
  std::string block = read_attribute(process_path(pid, "environ"), 16 * mebibyte);
  if (block.empty())
    return std::nullopt;
  return Environment::from_block(std::move(block));
}

std::optional<uid_t> owner_of(pid_t pid) {
  struct stat status {};
  if (stat(process_path(pid, "").c_str(), &status) != 0)
    return std::nullopt;
  return status.st_uid;
}

std::string host_name() {
  utsname system{};
  uname(&system);
  std::string_view name = system.nodename;
  return std::string(take_field(name, '.'));
}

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
