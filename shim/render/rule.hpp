// The rule, shared by EGL and Vulkan, that decides when a program's rendering is moved to the
// process's own GPU. Both APIs ignore CUDA_VISIBLE_DEVICES, so all the processes of a job tend to
// render on the same GPU.
//
// The shim never changes the list of devices. Reordering it would send a program that already has
// the right index to a wrong GPU, and some engines refuse a list that has one GPU twice.
//
// Instead, the shim replaces the device at the moment when the program opens it. A program that
// opens a device by a number such as 0 or its local rank is only guessing where its GPU is in the
// list, so it gets its own GPU. A program that has asked for the devices' identities, such as their
// UUIDs, is not guessing. It keeps the device that it takes, unless that device lies outside the
// GPUs of --gpus or of the job's lease.
#pragma once

#include "render/owner.hpp"

#include <atomic>

namespace gpubind::render {

constexpr size_t max_devices = 256;

using Devices = std::span<const Device>;

// Returns whether the environment names an X11 or Wayland server, so that the program may open a
// window.
bool has_display_server();

// Describes a program's call that is about to open a device.
struct Opening {
  std::string_view api; // "EGL" or "Vulkan", for messages
  Devices devices;      // all the devices that the API lists
  const void* taken;    // the handle that the program has passed; null for the default device
  bool is_own_choice;   // the program has chosen the device deliberately, and is not guessing
};

// Names the GPU that the program should get in place of the device that it has taken.
struct Move {
  Gpu gpu;
  Match match;      // the best match between that GPU and any listed device
  bool is_required; // the taken device is outside --gpus or the lease, and must not be used

  // Returns whether `device` is one of the best matches for the GPU.
  [[nodiscard]] bool leads_to(const Device& device) const {
    return match != Match::none && device.match(gpu) == match;
  }
};

// Applies the rule. Returns nothing if the program keeps the device that it has taken.
std::optional<Move> find_move(const Opening& opening);

// Returns false if `find_move` is sure to return nothing. Callers check this first, because listing
// the devices takes time.
inline bool may_find_move(bool is_own_choice) {
  return confined_record() != nullptr || (!is_own_choice && render_record() != nullptr);
}

// Call this if the move cannot be made. If the move was required, it ends the process. Otherwise it
// warns, once in a process. `cause` says why the GPU's device could not be used; it is ignored if
// no listed device matches the GPU at all.
void report_failed_move(const Move& move, std::string_view api, std::string_view cause = {});

// Maps each device handle that the shim has replaced to its replacement. A handle keeps its new
// meaning from then on, also when the program queries the device, so that it reads the UUID of the
// GPU that it really renders on.
class Moves {
public:
  void add(void* taken, void* own);
  void clear();

  // Returns the replacement for `taken`, or null if that device was not moved.
  [[nodiscard]] void* find(const void* taken) const;

private:
  struct Entry {
    std::atomic<void*> taken, own;
  };
  std::array<Entry, 32> entries_{};
};

} // namespace gpubind::render
