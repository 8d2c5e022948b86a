// What the probe does with the CUDA driver, by the roads that real programs take to it.
#pragma once

#include "tools/checks/cuda.hpp"

namespace gpubind::selftest {

// From now on `api` holds what cuGetProcAddress gives, as in cudart.
void use_lookups();

// The driver's own function, through libc's dlsym and so past the shim.
void* find_past_shim(const char* function);

// Each says whether the right numbers came back.
bool run_kernel();
bool copy_between(cuda::Context from, cuda::Context to);

} // namespace gpubind::selftest
