#include "common/cuda_driver.hpp"

#include "common/chars.hpp"

namespace gpubind::driver {

constinit Api api{};

void resolve(void* (*find)(const char* symbol)) {
#define GPUBIND_RESOLVE(member, symbol, ...) api.member.address = find(api.member.name = #symbol);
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
