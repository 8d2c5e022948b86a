LIBGPUBIND(7)

# NAME

libgpubind - keep CUDA programs on their GPU, and enable peer access lazily

# SYNOPSIS

*export LD_PRELOAD=*_/path/to/_*libgpubind.so*

# DESCRIPTION

*gpubind*(1) preloads this library. Preloaded by hand, it asks the *gpubind* program beside it
to place each rank, before *main* runs. Other processes are left alone until they use a GPU;
their threads then move to the cores next to it.

In a rank, a device ordinal that is not visible means the rank's own GPU. Under the view
*all*, the rank's GPU is the default device.

# ENVIRONMENT

Every variable of *gpubind*(1) applies, and these concern the library itself.

*GPUBIND_PEER*=lazy|defer|off
	With *lazy*, the default, the first copy between two GPUs enables peer access for that
	pair. *defer* also postpones the program's own enables until a copy; a kernel that reads
	peer memory before then faults.

*GPUBIND_STEER*=_NAME_,...|none
	Libraries, by a part of their file name, whose device 0 is the rank's GPU under the view
	*all*. Taichi and Quadrants are built in. Steering is experimental.

*GPUBIND_VERBOSE*=1
	Show each decision.

*GPUBIND_DISABLE*=1
	Do nothing.

# LIMITS

The loader preloads nothing into static programs, and the library does nothing in setuid ones.
A static cudart checks the ordinal of *cudaSetDevice* where no preload can see it. EGL and
Vulkan are not bound.

# SEE ALSO

*gpubind*(1), *ld.so*(8)
