// The keeper: a small process that queues for a job's GPUs and holds them while the job lasts.
//
// There is one for each job on a node, and all the job's ranks get their answer from it. The
// program thus has no descriptor that it could close, and Ctrl-Z cannot stop a job halfway
// through taking its GPUs.
#pragma once

#include "lease/order.hpp"

namespace gpubind {

// Starts a keeper that serves those who connect to `door`. The first must have written already.
void start_keeper(const Order& order, Descriptor door);

} // namespace gpubind
