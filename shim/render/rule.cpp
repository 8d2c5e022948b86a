#include "render/rule.hpp"

#include "gpu/request.hpp"
#include "process/state.hpp"

#include <unistd.h>
#include <utility>

namespace gpubind::render {
namespace {

// Returns whether any of the comma-separated variables is set to something that does not mean
// "off".
bool any_is_set(std::string_view names) {
  while (!names.empty())
    if (const auto value = Variables(environ).text(take_field(names, ','));
        parse_switch(value).value_or(true))
      return true;
  return false;
}

// Returns whether the user has set a variable that puts a certain device first in the list. If the
// program opens the default device, a variable that asks for a software renderer counts too.
bool user_chose_device(bool is_default) {
  return !Variables(environ).text("DRI_PRIME").empty() ||
         any_is_set("MESA_VK_DEVICE_SELECT,VK_LOADER_DEVICE_SELECT") ||
         (is_default && any_is_set("LIBGL_ALWAYS_SOFTWARE,GALLIUM_DRIVER"));
}

// Returns whether the user has set a variable that selects the graphics driver.
bool user_chose_driver() {
  return any_is_set("LIBGL_ALWAYS_SOFTWARE,GALLIUM_DRIVER,__EGL_VENDOR_LIBRARY_FILENAMES,"
                    "__EGL_VENDOR_LIBRARY_DIRS,VK_DRIVER_FILES,VK_ICD_FILENAMES,"
                    "VK_LOADER_DRIVERS_SELECT");
}

// Returns whether `index` is a number that programs commonly assume to be their GPU's place in the
// list of devices. These are 0, the local rank, the GPU's CUDA ordinal, the GPU's entry in
// CUDA_VISIBLE_DEVICES, and the first entry of that variable.
bool is_guess(const Record& record, int index) {
  const Variables variables(environ);
  std::string_view visible = variables.text("CUDA_VISIBLE_DEVICES");
  return index == 0 || index == record.rank || index == record.home ||
         parse_number(variables.text("LOCAL_RANK")) == index ||
         parse_number(record.names) == index || parse_number(take_field(visible, ',')) == index;
}

Match best_match(Devices devices, const Gpu& gpu) {
  Match best = Match::none;
  for (const Device& device : devices)
    best = std::max(best, device.match(gpu));
  return best;
}

// Returns the move to the process's own GPU, if the program has only guessed at its device and has
// taken another one. `index` is the place of the taken device in the list.
std::optional<Move> move_to_own_gpu(const Record& record, const Opening& opening, int index) {
  const auto& [api, devices, taken, is_own_choice] = opening;
  if (is_own_choice || user_chose_device(taken == nullptr))
    return std::nullopt;
  const Device& device = devices[index];
  const Gpu gpu{record.gpus, record.uuids};
  const Move move{gpu, best_match(devices, gpu), false};
  const auto is_foreign = [&](const Device& one) {
    return !one.software && one.match(gpu) == Match::none;
  };
  // No move is needed if the program has taken its own GPU. There is no way to tell which GPU the
  // default device is on, so that counts as the own GPU only if no other GPU is listed.
  if (move.match != Match::none && (taken != nullptr ? device.match(gpu) == move.match
                                                     : std::ranges::none_of(devices, is_foreign))) {
    explain(api, " device ", index, " is the own GPU, ", record.gpus);
    return std::nullopt;
  }
  if (!is_guess(record, index)) {
    explain(api, " device ", index, " is the program's own choice");
    return std::nullopt;
  }
  // A software renderer is never moved. But in a container without the graphics driver, the program
  // falls back to software although nobody has chosen that, so the user gets a warning.
  if (device.software && move.match == Match::none && !user_chose_driver())
    report_failed_move(move, api);
  return device.software ? std::nullopt : std::optional(move);
}

// Returns the GPU at `position` in the list of those that --gpus or the lease gives the job.
Gpu requested_gpu(const Record& record, size_t position) {
  std::string_view addresses = record.requested;
  std::string_view uuids = record.requested_uuids;
  for (; position > 0; --position) {
    take_field(addresses, ',');
    take_field(uuids, ',');
  }
  return {take_field(addresses, ','), take_field(uuids, ',')};
}

size_t requested_count(const Record& record) {
  return std::ranges::count(record.requested, ',') + 1;
}

// Returns whether the program is about to open a GPU that --gpus or the lease does not allow.
bool is_outside_request(const Record& record, const Opening& opening, int index) {
  const auto is_outside = [&](const Device& device) {
    for (size_t position = 0; position < requested_count(record); ++position)
      if (!device.is_other_than(requested_gpu(record, position)))
        return false;
    return true;
  };
  // The default device may be on any listed GPU, so it counts as outside if any of them is. The
  // exception is a user who has asked for a software renderer.
  return opening.taken != nullptr ? is_outside(opening.devices[index])
                                  : !any_is_set("LIBGL_ALWAYS_SOFTWARE,GALLIUM_DRIVER") &&
                                        std::ranges::any_of(opening.devices, is_outside);
}

} // namespace

bool has_display_server() {
  const Variables variables(environ);
  return !variables.text("DISPLAY").empty() || !variables.text("WAYLAND_DISPLAY").empty() ||
         !variables.text("WAYLAND_SOCKET").empty();
}

std::optional<Move> find_move(const Opening& opening) {
  const Devices devices = opening.devices;
  const auto taken = opening.taken != nullptr
                         ? std::ranges::find(devices, opening.taken, &Device::handle)
                         : devices.begin();
  if (taken == devices.end())
    return std::nullopt;
  const int index = static_cast<int>(taken - devices.begin());
  const Record* own = render_record();
  const Record* confined = confined_record();
  if (own != nullptr && confined != nullptr && !is_requested(*confined, own->gpus))
    own = nullptr; // the program has rewritten its visible list to a GPU that it must not use
  if (confined == nullptr || !is_outside_request(*confined, opening, index))
    return own != nullptr ? move_to_own_gpu(*own, opening, index) : std::nullopt;
  // The device is not allowed, so the program must be moved. It gets its own GPU if it has one. If
  // it has several, the index counts among the job's GPUs, as a CUDA ordinal would.
  const size_t count = requested_count(*confined);
  const Gpu gpu =
      own != nullptr ? Gpu{own->gpus, own->uuids} : requested_gpu(*confined, index % count);
  check_request(*confined, gpu.address);
  if (static constinit std::atomic<bool> warned;
      !(own != nullptr ? is_guess(*own, index) : std::cmp_less(index, count)) &&
      !warned.exchange(true))
    warn_or_stop(opening.api, " device ", index, " is not among this job's GPUs, so the program ",
                 "gets GPU ", gpu.address, " in its place; name that device in --gpus to use it");
  return Move{gpu, best_match(devices, gpu), true};
}

void report_failed_move(const Move& move, std::string_view api, std::string_view cause) {
  if (move.match == Match::none)
    cause = "no driver lists it";
  if (move.is_required)
    refuse(api, " cannot render on GPU ", move.gpu.address, " (", cause, "), and the device that ",
           "the program took is not among this job's; give --render off to let it use that one");
  static constinit std::atomic<bool> warned;
  if (!warned.exchange(true))
    say("warning", api, " cannot render on this process's GPU ", move.gpu.address, " (", cause,
        "), so the program keeps the device that it took; --render off silences this");
}

void Moves::add(void* taken, void* own) {
  for (Entry& entry : entries_)
    if (void* held = nullptr; entry.taken.compare_exchange_strong(held, taken) || held == taken) {
      entry.own = own;
      return;
    }
}

void Moves::clear() {
  for (Entry& entry : entries_)
    entry.own = entry.taken = nullptr;
}

void* Moves::find(const void* taken) const {
  for (const Entry& entry : entries_)
    if (taken != nullptr && entry.taken == taken)
      return entry.own;
  return nullptr;
}

} // namespace gpubind::render
