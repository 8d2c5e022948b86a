#include "render/rule.hpp"

#include "process/state.hpp"

#include <unistd.h>

namespace gpubind::render {
namespace {

bool any_is_set(std::string_view names) {
  while (!names.empty())
    if (const auto value = Variables(environ).text(take_field(names, ','));
        parse_switch(value).value_or(true))
      return true;
  return false;
}

// By these, the user has said which device comes first, or that the default one is software.
bool user_chose_device(bool is_default) {
  return !Variables(environ).text("DRI_PRIME").empty() ||
         any_is_set("MESA_VK_DEVICE_SELECT,VK_LOADER_DEVICE_SELECT") ||
         (is_default && any_is_set("LIBGL_ALWAYS_SOFTWARE,GALLIUM_DRIVER"));
}

bool user_chose_driver() {
  return any_is_set("LIBGL_ALWAYS_SOFTWARE,GALLIUM_DRIVER,__EGL_VENDOR_LIBRARY_FILENAMES,"
                    "__EGL_VENDOR_LIBRARY_DIRS,VK_DRIVER_FILES,VK_ICD_FILENAMES,"
                    "VK_LOADER_DRIVERS_SELECT");
}

// The numbers that programs take for their GPU's: 0, the rank, the CUDA ordinal, and the GPU's or
// the first entry of CUDA_VISIBLE_DEVICES.
bool is_guess(const Record& record, int index) {
  const Variables variables(environ);
  std::string_view visible = variables.text("CUDA_VISIBLE_DEVICES");
  return index == 0 || index == record.rank || index == record.home ||
         parse_number(variables.text("LOCAL_RANK")) == index ||
         parse_number(record.names) == index || parse_number(take_field(visible, ',')) == index;
}

} // namespace

bool has_display_server() {
  const Variables variables(environ);
  return !variables.text("DISPLAY").empty() || !variables.text("WAYLAND_DISPLAY").empty() ||
         !variables.text("WAYLAND_SOCKET").empty();
}

Match match_to_move_to(const Record& record, std::string_view api, Devices devices,
                       const void* taken) {
  const auto device =
      taken != nullptr ? std::ranges::find(devices, taken, &Device::handle) : devices.begin();
  if (device == devices.end() || user_chose_device(taken == nullptr))
    return Match::none;
  const int index = static_cast<int>(device - devices.begin());
  const Match best = std::ranges::max(devices, {}, &Device::match).match;
  const auto is_foreign = [&](const Device& one) {
    return !one.software && one.match == Match::none;
  };
  // There is no telling which GPU the default device is on, unless only one is listed.
  if (best != Match::none &&
      (taken != nullptr ? device->match == best : std::ranges::none_of(devices, is_foreign))) {
    explain(api, " device ", index, " is the own GPU, ", record.gpus);
    return Match::none;
  }
  if (!is_guess(record, index)) {
    explain(api, " device ", index, " is the program's own choice");
    return Match::none;
  }
  // A container without the graphics driver falls to software, which nobody has chosen.
  if (best == Match::none && !(device->software && user_chose_driver()))
    warn_not_moved(record, api, "no driver lists it");
  return device->software ? Match::none : best;
}

void warn_not_moved(const Record& record, std::string_view api, std::string_view cause) {
  static constinit std::atomic<bool> warned;
  if (!warned.exchange(true))
    say("warning", api, " cannot render on this process's GPU ", record.gpus, " (", cause,
        "), so the program keeps the device that it took; --render off silences this");
}

void Moves::add(void* taken, void* own) {
  own_ = own;
  for (std::atomic<void*>& slot : taken_)
    if (void* held = nullptr; slot.compare_exchange_strong(held, taken) || held == taken)
      return;
}

void Moves::clear() {
  for (std::atomic<void*>& slot : taken_)
    slot = nullptr;
}

void* Moves::find(const void* taken) const {
  const auto holds = [&](const std::atomic<void*>& slot) { return slot == taken; };
  return taken != nullptr && std::ranges::any_of(taken_, holds) ? own_.load() : nullptr;
}

} // namespace gpubind::render
