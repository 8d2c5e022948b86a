GPUBIND(1)

# NAME

gpubind - put each process of a GPU job on its GPU, with the cores, memory and NIC next to it

# SYNOPSIS

*gpubind* [_options_] *--* _command_ [_args_]++
*gpubind plan* [_options_] [*--* _command_]++
*gpubind status* [_options_] [_PID_...]++
*gpubind doctor* [_options_]++
*gpubind bandwidth* [_options_]

# DESCRIPTION

With a command, *gpubind* finds its local rank, picks GPUs, binds CPUs and memory, and
becomes the command. It never leaves the GPUs, CPUs or memory that the job was given. Put it
behind *srun*, *mpirun* or *torchrun --no-python*. In front of one of them, it preloads
*libgpubind*(7), which binds the ranks.

*plan* draws where each rank would go. *status* shows where running processes really are,
with a verdict for each. *doctor* checks that the node can run a GPU job. *bandwidth* times
copies between each GPU and near and far memory.

# OPTIONS

Each option is also a variable (*GPUBIND_CPU_SCOPE*) and a config key (*cpu-scope*). A flag
beats a variable, which beats the user's file, which beats the site's.

## GPUs

*--gpus* _LIST_|free
	The GPUs to use, in this order: visible index, UUID or its start, MIG UUID, or PCI
	address. *free* leases idle GPUs until the process ends.

*--gpus-per-rank* _N_
	The default is an even share.

*--wait*
	Queue until *--gpus free* finds an idle GPU.

*--vendor* nvidia|amd|intel|cambricon|mthreads
	Whose GPUs to use on a mixed node.

*--view* auto|own|own-first|all
	What a rank sees: its own GPUs, its own and then the rest, or all in the job's order.
	*auto* is *all* for Python and torchrun programs, and otherwise *own*.

*--cpu-only-ranks* _LIST_
	Local ranks that take no GPU.

*--map* _GPUS_=_CPUS_;...
	Fixed GPUs and CPUs for each rank. GPU indexes count the node's GPUs in PCI order.

## CPUs, memory and network

*--cpus* _LIST_|_EXPR_
	The CPUs to divide: a list such as *0-3,8*, or likwid's domains *N*, *S0*, *M0*, *C0* and
	*G0* with positions, joined with *@*. *G:0-9* is ten threads next to each rank's own GPU.

*--cpus-per-rank* _N_
	Exactly this many cores for each rank.

*--cpu-scope* slice|numa|all
	The GPU's slice (default), its whole NUMA domain, or a share of every core.

*--reserve-cpus* _LIST_
	Leave the cores of these CPUs to the system.

*--smt* _N_
	Use this many hardware threads of each core.

*--omp-threads* _N_
	Set *OMP_NUM_THREADS*. By default it stays if set, and is otherwise the rank's cores.

*--omp-bind*
	Set *OMP_PLACES=cores* and *OMP_PROC_BIND=close*, unless they are set.

*--memory* prefer|bind|interleave|none
	The policy for the NUMA nodes of the rank's cores. *prefer*, the default, lets a full
	node spill over.

*--nic*
	Export the nearest RDMA or Slingshot port for UCX, NCCL and libfabric.

## The shim

*--no-shim*
	Do not preload *libgpubind*(7).

*--peer* lazy|defer|off, *--steer* _NAME_|none
	See *libgpubind*(7).

## Sources

*--local-rank* _R_, *--local-size* _N_
	Override what the job launcher says.

*--topology* _FILE_|example
	Use hwloc XML, or the built-in example, in place of this machine.

*--config* _FILE_
	Read this in place of the user's config file.

*--cache* _DIR_|off
	Where the hardware cache is kept. The default is _/tmp_.

## Output

*--strict*
	Treat a warning as an error.

*-v*, *--verbose*
	Explain each choice.

*--dry-run*
	Print this rank's placement and stop.

*--ranks* _N_
	For *plan*. The default is one rank for each GPU.

*--json*
	For *plan*, *status*, *doctor* and *--dry-run*.

*--svg* _FILE_
	Draw the plan into a file.

*--emit* slurm|openmpi|sh
	Print the plan as srun flags, a rankfile or a script.

*--watch*
	Repeat *status* every two seconds.

*--timeout* _SECONDS_
	The time limit of each probe of the driver. The default is 30.

*-h*, *--help*, *-V*, *--version*
	Print and stop.

# FILES

_/etc/gpubind/config.toml_
	The site's defaults. *GPUBIND_SITE_CONFIG* names another file.

_~/.config/gpubind/config.toml_
	The user's defaults. *XDG_CONFIG_HOME* is honoured.

_/tmp/gpubind-UID-HOST.hardware_
	The cache. It can be removed at any time.

# EXIT STATUS

That of the command; 125 if gpubind fails, 126 if the command cannot run, 127 if it is not
found. *status* and *doctor* exit with 1 when they find a fault.

# EXAMPLES

```
srun --gpus-per-node=4 --ntasks-per-node=4 gpubind -- ./a.out
torchrun --nproc-per-node=4 --no-python gpubind -- python train.py
gpubind --gpus free --wait -- ./train
```

# SEE ALSO

*libgpubind*(7), *lstopo*(1), *numactl*(8), *taskset*(1)
