// Puts libgpubind.so into LD_PRELOAD.
#pragma once

#include "core/environment.hpp"
#include "core/error.hpp"

namespace gpubind {

// Returns false, with a remark of the given severity, if the shim cannot be preloaded.
bool preload_shim(Environment& environment, Severity if_missing, Remarks& remarks);

} // namespace gpubind
