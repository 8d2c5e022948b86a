#include "os/installed.hpp"

#include "common/build_config.hpp"
#include "os/files.hpp"
#include "planner/text.hpp"

#include <dlfcn.h>
#include <link.h>

namespace gpubind {
namespace {

// This code is in the command and in the C API's library. The loader has no name for the former.
std::string library_directory() {
  Dl_info unused{};
  void* map = nullptr;
  dladdr1(reinterpret_cast<void*>(&private_file), &unused, &map, RTLD_DL_LINKMAP);
  if (map != nullptr && *static_cast<link_map*>(map)->l_name != '\0')
    return directory_of(real_path(static_cast<link_map*>(map)->l_name));
  return cat(directory_of(read_link("/proc/self/exe")), "/", libdir_from_bindir);
}

} // namespace

std::string private_file(std::string_view name) {
  return real_path(cat(library_directory(), "/gpubind/", name));
}

} // namespace gpubind
