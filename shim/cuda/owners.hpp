// Whose memory an address is. Asking the driver takes two calls, so the answers are remembered.
#pragma once

#include "cuda/api.hpp"

namespace gpubind {

// Null for host memory, and for pools and mappings, which have access rules of their own.
cuda::Context owner_of(cuda::Pointer pointer);

// Memory has been freed, and its addresses may go to another context.
void forget_owners();

} // namespace gpubind
