#include "system/process.hpp"

#include "core/text.hpp"
#include "system/files.hpp"

#include <sys/stat.h>
#include <sys/utsname.h>

namespace gpubind {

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

} // namespace gpubind
