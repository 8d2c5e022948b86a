// Finds out how many threads OpenMP will run. An OpenMP runtime counts the CPUs only once, when it
// starts. If the process is then moved to fewer CPUs, the threads spin against each other, and the
// program can fall to a tenth of its speed.
#pragma once

namespace gpubind {

// Returns the largest number of threads that any OpenMP runtime in this process would start, or 0
// if none is loaded. This takes the dynamic loader's lock, so the caller must not hold a lock.
int openmp_threads();

} // namespace gpubind
