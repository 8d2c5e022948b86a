// Finds the GPU that a process should render on, and recognizes that GPU among the devices that EGL
// or Vulkan lists.
#pragma once

#include "common/record.hpp"

namespace gpubind::render {

// Returns false if the shim will never move this process's rendering, because the shim is disabled
// or --render is off. This check is cheap, since it never runs the gpubind command.
bool may_move();

// Returns a record whose only GPU is the one that the process should render on. Returns null if the
// process does not own exactly one GPU. This may have to run the gpubind command.
const Record* render_record();

// Returns the process's record if --gpus or a lease limits the GPUs that it may render on, and
// otherwise null.
const Record* confined_record();

// A GPU's PCI address and UUID, as the record spells them. The UUID may be empty.
struct Gpu {
  std::string_view address;
  std::string_view uuid;
};

// How well a device matches a GPU, from worst to best. A matching UUID counts for more than a
// matching PCI address, because the partitions of a GPU share one address, and because Mesa also
// lists GPUs that it cannot drive.
enum class Match { none, address, uuid };

// A device of EGL or Vulkan, with all that it has reported about its identity. A field that it has
// not reported is zero.
struct Device {
  void* handle = nullptr;
  bool software = false;
  std::array<uint8_t, 16> uuid = {};
  std::array<uint32_t, 4> address = {};      // domain, bus, device and function
  std::array<const char*, 2> drm_nodes = {}; // paths in /dev/dri

  [[nodiscard]] Match match(const Gpu& gpu) const;

  // Returns whether the device is known to be another GPU than `gpu`. Returns false for a software
  // renderer, and for a device that has reported too little to tell.
  [[nodiscard]] bool is_other_than(const Gpu& gpu) const;
};

} // namespace gpubind::render
