// Which GPUs a process is to render on, and which of a graphics library's devices those are.
#pragma once

#include "common/record.hpp"

namespace gpubind::render {

// False if the shim will never move this process's renderer. It costs nothing to ask.
bool may_move();

// A record whose only GPU is the one to render on, or null if there is no such GPU.
const Record* render_record();

// The process's record if --gpus or a lease confines its rendering, and otherwise null.
const Record* confined_record();

// A GPU as a record names it. The UUID may be empty.
struct Gpu {
  std::string_view address;
  std::string_view uuid;
};

// How well a device matches a GPU. The parts of a divided GPU share an address, and Mesa lists GPUs
// that it cannot drive, so a UUID counts for more.
enum class Match { none, address, uuid };

// A device of EGL or Vulkan, with all that it has told of itself. What it has not told is zero.
struct Device {
  void* handle = nullptr;
  bool software = false;
  std::array<uint8_t, 16> uuid = {};
  std::array<uint32_t, 4> address = {};      // domain, bus, device and function
  std::array<const char*, 2> drm_nodes = {}; // paths in /dev/dri

  [[nodiscard]] Match match(const Gpu& gpu) const;

  // Whether it has told enough to show that it is not this GPU.
  [[nodiscard]] bool is_other_than(const Gpu& gpu) const;
};

} // namespace gpubind::render
