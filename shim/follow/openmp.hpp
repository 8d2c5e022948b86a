// How many threads OpenMP will run. It counts the CPUs once, at its start. On fewer CPUs than that,
// its threads spin against each other, and a program can fall to a tenth of its speed.
#pragma once

namespace gpubind {

// The most threads that any OpenMP runtime of this process would start; 0 if none is loaded. This
// asks the dynamic loader, so no lock may be held.
int openmp_threads();

} // namespace gpubind
