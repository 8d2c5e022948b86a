#include "cuda/driver.hpp"

#include "common/chars.hpp"
#include "interpose/loader.hpp"

#include <dlfcn.h>

namespace gpubind::driver {

constinit Api api{};

void* symbol(const char* name) {
  static constinit std::atomic<void*> known;
  void* handle = known.load();
  if (handle == nullptr) {
    const char* path = library_named("libcuda.so");
    handle = path != nullptr ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    if (handle == nullptr)
      return nullptr;
    known.store(handle); // never closed, so the pointers into it stay good
  }
  return quiet_lookup(handle, name);
}

void resolve() {
#define GPUBIND_RESOLVE(member, name, ...) api.member.address = symbol(#name);
  GPUBIND_DRIVER_CALLS(GPUBIND_RESOLVE)
}

std::optional<End> end_of(cuda::Context context) {
  End end{context, 0};
  if (context == nullptr ||
      in_context(context, [&] { return api.current_device(&end.device); }) != cuda::success)
    return std::nullopt;
  return end;
}

BusId::BusId(cuda::Device device) {
  if (api.bus_id(text_.data(), static_cast<int>(text_.size() - 1), device) != cuda::success)
    text_[0] = '\0';
  std::ranges::transform(text_, text_.begin(), lower);
}

std::string_view BusId::text() const {
  std::string_view id = text_.data();
  while (id.size() > std::string_view("0000:00:00.0").size() && id.starts_with('0'))
    id.remove_prefix(1);
  return id;
}

} // namespace gpubind::driver
