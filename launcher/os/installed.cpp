#include "os/installed.hpp"

#include "common/build_config.hpp"
#include "os/files.hpp"
#include "planner/text.hpp"

#include <sys/auxv.h>

namespace gpubind {

// Not from /proc/self/exe: /proc may be missing, and an upgrade may have replaced that file.
std::string own_program() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return real_path(reinterpret_cast<const char*>(getauxval(AT_EXECFN)));
}

std::string shim_file() {
  const std::string directory = directory_of(own_program());
  for (const char* place : {libdir_from_bindir, "../shim", "."}) // installed, built, or copied
    if (std::string path = real_path(cat(directory, "/", place, "/", shim_name)); !path.empty())
      return path;
  return "";
}

std::string private_file(std::string_view name) {
  return real_path(cat(directory_of(own_program()), "/", libdir_from_bindir, "/gpubind/", name));
}

} // namespace gpubind
