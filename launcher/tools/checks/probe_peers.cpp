// The probe's steps that concern peer access, by which one GPU reaches another's memory directly.

#include "common/peer_proof.hpp"
#include "tools/checks/probe_cuda.hpp"
#include "tools/checks/probe_steps.hpp"

#include <dlfcn.h>
#include <unistd.h>

namespace gpubind::probe {
namespace {

// The contexts that the step `pair` has opened.
cuda::Context pair_source = nullptr;
cuda::Context pair_target = nullptr;

// Peer access is disabled again afterwards, because a GPU may have only eight peers at a time.
void test_one_direction(const driver::End& from, const driver::End& to) {
  // A busy GPU is tried again and again, until the caller kills the probe at its time limit.
  while (!prepare_proof(from, to))
    usleep(10'000);
  call(api.set_current, from.context);
  call(api.enable_peer, to.context, 0U);
  if (const std::string_view problem = finish_proof(from, to); !problem.empty())
    fail("it ", problem);
  call(api.disable_peer, to.context);
}

// Returns the driver's own function, even where the shim has replaced it. The shim replaces dlsym
// but not dlvsym, so we use dlvsym to get libc's dlsym. Its version is GLIBC_2.2.5 on x86-64, and
// GLIBC_2.17 on Arm.
void* find_without_shim(const char* function) {
  void* loader = dlopen("libdl.so.2", RTLD_LAZY);
  for (const char* version : {"GLIBC_2.2.5", "GLIBC_2.17"})
    if (void* found = loader != nullptr ? dlvsym(loader, "dlsym", version) : nullptr)
      return reinterpret_cast<decltype(&dlsym)>(found)(dlopen("libcuda.so.1", RTLD_LAZY), function);
  fail("cannot find libc's dlsym; run the selftest on glibc");
}

} // namespace

std::string peer_matrix() {
  const std::vector<cuda::Device> devices = cuda_devices();
  return join(devices, " ", [&](cuda::Device device) {
    return join(devices, "", [&](cuda::Device peer) {
      return peer == device ? '-' : can_reach(device, peer) ? '1' : '0';
    });
  });
}

std::string make_test_copy(Argument ordinals) {
  std::string_view rest = ordinals;
  const cuda::Device first = device_numbered(take_field(rest, '+'));
  const cuda::Device other = device_numbered(rest);
  if (risks_hang(first, other))
    return "risky";
  const driver::End a{open_context(first), first};
  const driver::End b{open_context(other), other};
  test_one_direction(a, b);
  test_one_direction(b, a);
  return "right";
}

std::string find_linked_pair() {
  const std::vector<cuda::Device> devices = cuda_devices();
  for (const cuda::Device first : devices)
    for (const cuda::Device other : devices)
      if (first < other && can_reach(first, other) && !risks_hang(first, other))
        return cat(address_of(first), "+", address_of(other));
  return "";
}

void open_pair(Argument addresses) {
  std::string_view rest = addresses;
  const std::string_view first = take_field(rest, '+');
  pair_target = open_context(device_with_address(rest));
  pair_source = open_context(device_with_address(first));
}

std::string copy_within_pair() {
  const std::vector<uint32_t> words = counting_from(1);
  call(api.set_current, pair_target);
  const cuda::Pointer target = upload(std::vector<uint32_t>(words.size()));
  call(api.set_current, pair_source);
  call(api.copy_peer_now, target, pair_target, upload(words), pair_source,
       std::span(words).size_bytes());
  return compare_buffer(target, words);
}

std::string enable_pair() {
  return cat(api.enable_peer(pair_target, 0U));
}

std::string disable_pair() {
  return cat(api.disable_peer(pair_target));
}

// The driver has no call that tells whether peer access is enabled. So we try to enable it. If that
// succeeds, it was off, and we disable it again.
std::string pair_state_in_driver() {
  const auto without_shim = [](const auto& function) {
    return reinterpret_cast<decltype(function.get())>(find_without_shim(function.name));
  };
  const int error = without_shim(api.enable_peer)(pair_target, 0);
  if (error == 0)
    without_shim(api.disable_peer)(pair_target);
  return error == 0 ? "off" : error == cuda::peer_already_enabled ? "on" : cat("error ", error);
}

} // namespace gpubind::probe
