#include "interpose/neighbours.hpp"

#include "common/chars.hpp"
#include "interpose/loader.hpp"

namespace gpubind {
namespace {

// UCX and UCC, MPI, libfabric, and NVIDIA's profilers and checkers. A final `*` is any ending.
constexpr std::string_view bypassing_libraries =
    "libucm,libucp,libucs,libuct,libucc,libucm_*,libuct_*,libucc_*,libmpi,libmpich,libmpi_gtl_*,"
    "libopen-pal,libmca_common_*,mca_*,libfabric,libpsm2,libpsm3,libcupti,libToolsInjection*,"
    "libcuda-injection,libsanitizer,libInterceptorInjection*";

// Any other name may go on with a version, or with the hash that a wheel adds.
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
  bool found = is_in_next_dlsym(address) || name.ends_with("-fi.so"); // a provider of libfabric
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
