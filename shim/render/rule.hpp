// When a renderer is moved to the process's own GPU: the rule that EGL and Vulkan share.
//
// The list of devices is never changed. Any other order would send a program that holds the right
// index to a wrong GPU, and some engines refuse a GPU that is listed twice. Instead, a program that
// opens a device by a number that only guesses at its GPU gets that GPU. One that has asked who the
// devices are is not guessing, and keeps the device that it takes, unless that lies outside the
// GPUs of --gpus or of the job's lease.
#pragma once

#include "render/owner.hpp"

#include <atomic>

namespace gpubind::render {

constexpr size_t max_devices = 256;

using Devices = std::span<const Device>;

bool has_display_server();

// A program is about to open a device.
struct Opening {
  std::string_view api;
  Devices devices;
  const void* taken;  // null for the default device
  bool is_own_choice; // the program has asked who the devices are
};

// The GPU that the program is to get in place of the device that it has taken.
struct Move {
  Gpu gpu;
  Match match;      // the best match of any listed device with that GPU
  bool is_required; // the program must not stay where it is

  [[nodiscard]] bool leads_to(const Device& device) const {
    return match != Match::none && device.match(gpu) == match;
  }
};

std::optional<Move> find_move(const Opening& opening);

// Whether there may be a move at all. Listing the devices takes time, so this is asked first.
inline bool may_find_move(bool is_own_choice) {
  return confined_record() != nullptr || (!is_own_choice && render_record() != nullptr);
}

// The move could not be made. It ends the process if the move was required, and otherwise warns,
// once in a process. `cause` says why a device that is on the GPU would not do.
void report_failed_move(const Move& move, std::string_view api, std::string_view cause = {});

// The handles that have come to mean another device. They keep that meaning, in questions too.
class Moves {
public:
  void add(void* taken, void* own);
  void clear();

  // Null if `taken` was not moved.
  [[nodiscard]] void* find(const void* taken) const;

private:
  struct Entry {
    std::atomic<void*> taken, own;
  };
  std::array<Entry, 32> entries_{};
};

} // namespace gpubind::render
