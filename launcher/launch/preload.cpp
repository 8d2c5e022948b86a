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
    // The loader splits LD_PRELOAD at spaces as well as at colons, but it does not split
    // LD_LIBRARY_PATH at spaces. So if the path has a space, preload the shim by its file name
    // alone.
    const bool spaced = contains(path, " ");
    if (spaced)
      add_to_list(environment, "LD_LIBRARY_PATH", directory_of(path));
    add_to_list(environment, "LD_PRELOAD", spaced ? shim_name : path);
  }
  // A program built with AddressSanitizer aborts if any library is loaded before the sanitizer's
  // runtime. It is safe to turn that check off, because the shim replaces none of the functions
  // that the check is meant to protect.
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
