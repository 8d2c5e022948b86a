#include "interpose/backend.hpp"

#include "common/chars.hpp"
#include "interpose/loader.hpp"

#include <unistd.h>

namespace gpubind {
namespace {

// NOLINTNEXTLINE(modernize-avoid-c-arrays): read before a sanitizer can run std::array's code
const Backend* const backends[] = {&cuda_backend, &hip_backend, &egl_backend, &vulkan_backend};

} // namespace

GPUBIND_EARLY const Backend* backend_of(const char* name) {
  for (const Backend* backend : backends) {
    size_t same = 0;
    while (backend->prefix[same] != '\0' && backend->prefix[same] == name[same])
      ++same;
    if (backend->prefix[same] == '\0')
      return backend;
  }
  return nullptr;
}

bool is_real_library(const Backend& backend, std::string_view path) {
  for (std::string_view names = backend.libraries; !names.empty();)
    if (base_name(path).starts_with(take_field(names, ',')))
      return true;
  return false;
}

bool is_worth_hooking(const Backend& backend, const void* definition) {
  const std::string_view path = library_of(definition);
  if (is_real_library(backend, path))
    return true;
  for (std::string_view list = Variables(environ).text("LD_PRELOAD"); !list.empty();)
    for (std::string_view words = take_field(list, ':'); !words.empty();)
      if (base_name(take_field(words, ' ')) == base_name(path) && !path.empty())
        return true;
  return false;
}

} // namespace gpubind
