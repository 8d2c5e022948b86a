// Our own declarations of the few types and constants that gpubind needs from the CUDA Driver API,
// so that it builds without the CUDA toolkit. tests/fixtures/abi_check.cpp checks them against the
// real cuda.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace gpubind::cuda {

using Result = int;
using Device = int;
using Pointer = unsigned long long;
using Context = struct ContextTag*;
using Stream = struct StreamTag*;

constexpr Result success = 0;
constexpr Result no_device = 100;
constexpr Result invalid_context = 201;
constexpr Result not_found = 500;
constexpr Result not_ready = 600;
constexpr Result peer_already_enabled = 704;
constexpr Result peer_not_enabled = 705;
constexpr Result too_many_peers = 711;

constexpr int memory_device = 2;
constexpr int memory_unified = 4;
constexpr int attribute_context = 1;
constexpr int attribute_memory_type = 2;
constexpr int capture_mode_relaxed = 2;
constexpr int attribute_compute_mode = 20;
constexpr int link_native_atomics = 3;
constexpr unsigned non_blocking = 1;
constexpr int operand_pointer = 1;
constexpr uintptr_t per_thread_stream = 2;

struct IpcHandle {
  std::array<char, 64> bytes;
};

struct Side2D {
  size_t x, y;
  int memory_type;
  const void* host;
  Pointer device;
  void* array;
  size_t pitch;
};

struct Copy2D {
  Side2D source, target;
  size_t width, height;
};

struct Side3D {
  size_t x, y, z, level;
  int memory_type;
  const void* host;
  Pointer device;
  void* array;
  Context context; // used only in a copy between GPUs, and reserved otherwise
  size_t pitch, height;
};

struct Copy3D {
  Side3D source, target;
  size_t width, height, depth;
};

struct Operand {
  int type;
  Pointer pointer; // valid if `type` is `operand_pointer`
  size_t row_length, layer_height;
  int location_type, location_id;
};

struct BatchCopy3D {
  Operand source, target;
  size_t width, height, depth;
  int access_order;
  unsigned flags;
};

} // namespace gpubind::cuda
