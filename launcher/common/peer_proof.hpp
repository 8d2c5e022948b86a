// The test copy that a pair of GPUs must pass before the program's data may take it directly.
//
// It runs on streams and buffers of its own, and waits by polling, for a bounded time. It never
// frees them, since that would wait for the whole device: they end with their context.
// The shim holds one lock over all of these calls, and has relaxed the thread's capture mode.
#pragma once

#include "common/cuda_driver.hpp"

namespace gpubind {

// Before peer access is enabled. False if the GPUs are too busy or too full for a proof now.
bool prepare_proof(const driver::End& a, const driver::End& b);

// After `from` has been given access to `to`. It writes to `to` and reads from it. Returns what
// went wrong, or nothing.
std::string_view finish_proof(const driver::End& from, const driver::End& to);

// Whether even a test copy could hang the GPUs. NVIDIA does not support peer copies over PCIe
// behind an IOMMU that translates: they may lose data or hang, although the driver says that they
// work.
bool risks_hang(cuda::Device a, cuda::Device b);

// Whether the two GPUs are joined by PCIe in a virtual machine. The host's IOMMU then stands
// between them, and the guest cannot see how it is set up.
bool may_hide_iommu(cuda::Device a, cuda::Device b);

void forget_proof_buffers(cuda::Context context);

} // namespace gpubind
