#include "launch/preload.hpp"

#include "common/build_config.hpp"
#include "os/files.hpp"
#include "os/installed.hpp"

namespace gpubind {
namespace {

void add_to_list(Environment& environment, std::string_view name, std::string_view item) {
  environment.set(name, environment.has(name) ? cat(environment.text(name), ":", item) : item);
}

} // namespace

bool preload_shim(Environment& environment, Severity if_missing, Remarks& remarks) {
  if (!contains(environment.text("LD_PRELOAD"), shim_name)) {
    const std::string path = shim_file();
    if (path.empty() || path.find_first_of(":;") != std::string::npos) {
      remarks.add(if_missing, Code{"no-shim-file"}, shim_name,
                  " is not beside gpubind, or has a colon in its path; ",
                  "install the two together, or pass --no-shim");
      return false;
    }
    // LD_PRELOAD splits at spaces too, and LD_LIBRARY_PATH does not.
    const bool spaced = contains(path, " ");
    if (spaced)
      add_to_list(environment, "LD_LIBRARY_PATH", directory_of(path));
    add_to_list(environment, "LD_PRELOAD", spaced ? shim_name : path);
  }
  // AddressSanitizer aborts if any library comes before its runtime. The shim replaces none of the
  // functions that it is worried about.
  if (!contains(environment.text("ASAN_OPTIONS"), "verify_asan_link_order"))
    add_to_list(environment, "ASAN_OPTIONS", "verify_asan_link_order=0");
  return true;
}

void drop_shim(Environment& environment) {
  const std::string preloads = replace_all(environment.text("LD_PRELOAD"), " ", ":");
  std::vector<std::string_view> others = split(preloads, ':');
  if (std::erase_if(others, [](auto path) { return base_name(path) == shim_name; }) == 0)
    return;
  if (others.empty())
    environment.unset("LD_PRELOAD");
  else
    environment.set("LD_PRELOAD", join(others, ":"));
}

} // namespace gpubind
