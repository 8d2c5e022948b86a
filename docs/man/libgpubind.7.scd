LIBGPUBIND(7)

# NAME

libgpubind - keep GPU programs on their GPU, and enable direct copies between GPUs

# SYNOPSIS

*export LD_PRELOAD=*_/path/to/_*libgpubind.so*

# DESCRIPTION

*gpubind*(1) preloads this library. Preloaded by hand, it asks the *gpubind* program beside it
to place each rank, which is a process that a job launcher has started, before *main* runs. Other
processes are left alone until they use a GPU; their threads then move to the cores next to it.

In a rank, a CUDA or HIP device number that is not visible means the rank's own GPU. A rank that
sees all GPUs has its own as the default device. If it uses only other GPUs, its cores move next
to them, and it gets one warning if one of them is another rank's. EGL and Vulkan render on the
rank's GPU.

*numactl*(8), *taskset*(1) and *hwloc-bind*(1) inside a rank may pick any CPU of the job.

# ENVIRONMENT

Every variable of *gpubind*(1) applies, and these concern the library itself.

*GPUBIND_PEER*=lazy|defer|off
	With *lazy*, the default, the first copy between two GPUs enables direct copies for that
	pair, if a test copy gives the right bytes both ways. Nothing is tried over PCIe behind an
	IOMMU that translates. *defer* also postpones the program's own enables until a copy; a kernel
	that reads peer memory before then faults.

*GPUBIND_STEER*=_NAME_,...|none
	Libraries whose device 0 is the rank's GPU when the rank sees all GPUs. _NAME_ is a part of the
	file name, or of the path if it has a slash. OpenMM, PyCUDA, Taichi and Quadrants are built
	in. This is experimental. For Genesis, set *GPUBIND_VIEW*=own.

*GPUBIND_STRICT*=1
	End a rank with status 125 if it cannot be placed, or is not on its own GPU.

*GPUBIND_VERBOSE*=1
	Show each decision.

*GPUBIND_REPORT*=1, *GPUBIND_LOG*=_FILE_|syslog
	See *--report* and *--log* in *gpubind*(1).

*GPUBIND_DISABLE*=1|all
	Do nothing.

# LIMITS

The library loads under musl, and under glibc from 2.17 on. The loader preloads nothing into
static programs, and the library does nothing in setuid ones.

It cannot correct a device number in a static CUDA runtime, in code loaded with *RTLD_DEEPBIND*,
or in a process that has replaced *LD_PRELOAD*. Set *GPUBIND_VIEW*=all for those.

A rank that drives several GPUs through OpenMM or PyCUDA needs *GPUBIND_STEER*=none.

# SEE ALSO

*gpubind*(1), *ld.so*(8)
