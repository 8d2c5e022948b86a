// A direct copy between two GPUs can corrupt data even though the driver says that it works. So
// before the shim lets a program's data take the direct path, it makes a test copy between the two
// GPUs and checks the bytes. We call that test the "proof".
//
// The proof uses its own streams and buffers, and waits for them by polling with a time limit. It
// never frees them, because freeing would wait for all the work on the device. They are released
// when their context is destroyed.
//
// These functions are not thread-safe, so the shim holds one lock around every call. It also sets
// the thread's stream capture mode to "relaxed" first, so that the calls do not break a CUDA graph
// that the program is capturing.
#pragma once

#include "common/cuda_driver.hpp"

namespace gpubind {

// The first step, to be called before peer access is enabled. It puts test data on both GPUs.
// Returns false if the GPUs are too busy, or have too little free memory, for a proof at the
// moment.
bool prepare_proof(const driver::End& a, const driver::End& b);

// The second step, to be called after `from` has been given peer access to `to`. It makes `from`
// write to `to` and read from it, and checks the bytes. Returns a phrase that says what went wrong,
// or an empty string if the proof has passed.
std::string_view finish_proof(const driver::End& from, const driver::End& to);

// Returns whether even a test copy could hang the GPUs. NVIDIA does not support peer copies over
// PCIe behind an IOMMU that translates addresses. Such copies may lose data or hang, although the
// driver says that they work.
bool risks_hang(cuda::Device a, cuda::Device b);

// Returns whether the two GPUs are joined by PCIe in a virtual machine. Their copies then pass
// through the host's IOMMU, and the guest cannot see how that is set up.
bool may_hide_iommu(cuda::Device a, cuda::Device b);

// Call this when `context` has been destroyed, since its stream and buffers are gone with it.
void forget_proof_buffers(cuda::Context context);

} // namespace gpubind
