#include "sources/job/program.hpp"

#include "base/rank.hpp"
#include "core/error.hpp"
#include "system/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace gpubind {

ProgramFile search_program(std::string_view name, const Environment& environment) {
  const bool is_path = contains(name, "/");
  const std::string search =
      is_path ? ":" : cat(environment.get("PATH").value_or("/bin:/usr/bin"), ":");
  std::string refused;
  for (const std::string_view directory : split(search, ':')) {
    std::string path =
        is_path ? std::string(name) : cat(directory.empty() ? "." : directory, "/", name);
    struct stat status {};
    if (name.empty() || stat(path.c_str(), &status) != 0)
      continue;
    if (S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0)
      return {path, true};
    if (is_path || !S_ISDIR(status.st_mode))
      refused = path;
  }
  return {refused, false};
}

std::string find_program(std::string_view name, const Environment& environment) {
  const ProgramFile file = search_program(name, environment);
  if (file.executable)
    return file.path;
  if (!file.path.empty())
    throw Error(cat("cannot run ", quote(file.path), ": it is not an executable file; check the ",
                    "name, or use chmod +x"),
                exit_cannot_run);
  throw Error(cat("command ", quote(name), " not found; check the name",
                  contains(name, "/") ? "" : " and PATH, or give its path"),
              exit_not_found);
}

bool runs_python(std::span<const char* const> command, const std::string& path) {
  if (std::ranges::any_of(command, [](const char* word) { return is_python(word); }))
    return true;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 256> start{};
  if (!file || read(file.get(), start.data(), start.size() - 1) < 0)
    return false;
  std::string_view text = start.data();
  return text.starts_with("#!") &&
         std::ranges::any_of(split(trim(take_field(text, '\n').substr(2)), ' '), is_python);
}

} // namespace gpubind
