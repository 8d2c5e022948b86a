#include "os/installed.hpp"

#include "common/build_config.hpp"
#include "os/files.hpp"
#include "planner/error.hpp"

#include <sys/auxv.h>

namespace gpubind {
namespace {

// /proc/self/exe is only the second choice, because /proc may be missing, and because an upgrade
// may have replaced the file since the program started. It is needed after fexecve.
std::string own_program() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const std::string path = real_path(reinterpret_cast<const char*>(getauxval(AT_EXECFN)));
  return path.empty() ? real_path("/proc/self/exe") : path;
}

std::string own_directory() {
  return directory_of(own_program());
}

// Looks for `name` in each of the places, which are relative to the running program. `bin` and
// `libexec` lie side by side, so the same places serve both of our programs.
std::string find_own_file(std::string_view name, std::initializer_list<std::string_view> places) {
  const std::string directory = own_directory();
  for (const std::string_view place : places)
    if (std::string path = real_path(cat(directory, "/", place, "/", name)); !path.empty())
      return path;
  return "";
}

// In a build directory, or in a folder that somebody has copied them to, the two programs lie
// beside each other.
std::string find_own_program(std::string_view name, std::string_view folder) {
  std::string path = find_own_file(name, {".", cat("../", folder)});
  if (path.empty())
    fail(folder, "/", name, " is missing from ", directory_of(own_directory()),
         "; install the whole of gpubind, or mount the whole of it in a container");
  return path;
}

} // namespace

std::string command_file() {
  // A site may have given the command another name, such as gpubind-0.2.
  std::string path = own_program();
  return base_name(path) == "gpubind-tools" || path.empty()
             ? find_own_program("gpubind", bindir_name)
             : path;
}

std::string tools_file() {
  return find_own_program("gpubind-tools", "libexec");
}

std::string shim_file() {
  return find_own_file(shim_name, {libdir_from_bindir, "../shim", "."});
}

std::string private_file(std::string_view name) {
  return find_own_file(name, {cat(libdir_from_bindir, "/gpubind"), "tools"});
}

} // namespace gpubind
