#include "interpose/bypass.hpp"

#include "common/chars.hpp"
#include "interpose/loader.hpp"

namespace gpubind {
namespace {

// The file names of UCX and UCC, the MPI libraries, libfabric, and NVIDIA's profilers and checkers.
// A `*` at the end of a name matches any ending.
constexpr std::string_view bypassing_libraries =
    "libucm,libucp,libucs,libuct,libucc,libucm_*,libuct_*,libucc_*,libmpi,libmpich,libmpi_gtl_*,"
    "libopen-pal,libmca_common_*,mca_*,libfabric,libpsm2,libpsm3,libcupti,libToolsInjection*,"
    "libcuda-injection,libsanitizer,libInterceptorInjection*";

// A pattern without `*` must be followed in the file name by a dot, as in libmpi.so.40, or by a
// dash and the hash that a Python wheel adds. So `libmpi` does not match libmpi_solver.so.
bool matches_file_name(std::string_view pattern, std::string_view file) {
  const bool any_ending = pattern.ends_with('*');
  pattern.remove_suffix(any_ending ? 1 : 0);
  if (!file.starts_with(pattern))
    return false;
  file.remove_prefix(pattern.size());
  return any_ending || file.starts_with('.') || file.starts_with('-');
}

constinit std::atomic<bool> any_has_bypassed;

} // namespace

bool must_bypass_shim(const void* address) {
  const std::string_view name = base_name(library_of(address));
  // The providers of libfabric have names that end in "-fi.so".
  bool found = is_in_next_dlsym(address) || name.ends_with("-fi.so");
  for (std::string_view rest = bypassing_libraries; !found && !rest.empty();)
    found = matches_file_name(take_field(rest, ','), name);
  if (found)
    any_has_bypassed = true;
  return found;
}

bool has_bypassing_library() {
  return any_has_bypassed;
}

} // namespace gpubind
