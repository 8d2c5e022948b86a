LIBGPUBIND(7)

# NAME

libgpubind - keep GPU programs on their GPU, and enable direct copies between GPUs

# SYNOPSIS

*export LD_PRELOAD=*_/path/to/_*libgpubind.so*

# DESCRIPTION

*gpubind*(1) preloads this library. Preloaded by hand, it has each rank of a job placed before *main*
runs. Other processes are left alone until they use a GPU. A worker of multiprocessing, Ray or Lightning
then moves next to that GPU, and any other process next to the GPUs in its visible list, unless it has too
many OpenMP threads for that.

In a rank, a CUDA or HIP device number that is not visible means the rank's own GPU, and so do the
default device, EGL and Vulkan. A process that opens a GPU outside *--gpus* or its job's lease is ended
with status 125. Every variable of *gpubind*(1) applies, and *GPUBIND_DISABLE*=1 turns the library off.

# LIMITS

It loads under musl, and under glibc from 2.17 on, but not in static or setuid programs. It cannot
correct a device number in a static CUDA runtime, in code loaded with *RTLD_DEEPBIND*, or in a process
that has replaced *LD_PRELOAD*. Set *GPUBIND_VIEW*=all for those.
