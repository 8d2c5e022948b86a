// When a renderer is moved to the process's own GPU: the rule that EGL and Vulkan share.
//
// The list of devices is never changed. Any other order would send a program that holds the right
// index to a wrong GPU, and some engines refuse a GPU that is listed twice. Instead, a program that
// opens a device by a number that only guesses at its GPU gets that GPU. One that has asked who the
// devices are is not guessing.
#pragma once

#include "render/owner.hpp"

#include <atomic>

namespace gpubind::render {

constexpr size_t max_devices = 256;

// How well a device matches the process's GPU. The parts of a divided GPU share an address, and
// Mesa lists GPUs that it cannot drive, so a UUID counts for more.
enum class Match { none, address, uuid };

struct Device {
  void* handle;
  Match match;
  bool software;
};
using Devices = std::span<const Device>;

bool has_display_server();

// The match that the process's own devices have, if the program is to get one of them in place of
// `taken`; otherwise none. A null `taken` stands for the default device.
Match match_to_move_to(const Record& record, std::string_view api, Devices devices,
                       const void* taken);

// Once in a process.
void warn_not_moved(const Record& record, std::string_view api, std::string_view cause);

// The handles that have come to mean the own device. They keep that meaning, in questions too.
class Moves {
public:
  void add(void* taken, void* own);
  void clear();

  // Null if `taken` was not moved.
  [[nodiscard]] void* find(const void* taken) const;

private:
  std::array<std::atomic<void*>, 8> taken_{}; // more than there are guesses
  std::atomic<void*> own_{};
};

} // namespace gpubind::render
