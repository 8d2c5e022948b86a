GPUBIND(1)

# NAME

gpubind - put each process of a GPU job on its GPU, with the cores, memory and NIC next to it

# SYNOPSIS

*gpubind* [_options_] *--* _command_ [_args_]++
*gpubind plan* [_options_] [*--* _command_]++
*gpubind compare* [_options_] *--* _command_ [_args_]++
*gpubind report* [*--json*] _FILE_...++
*gpubind status* [_options_] [_PID_...]++
*gpubind fix* [_options_] [_PID_...]++
*gpubind doctor* [_options_]++
*gpubind selftest* [_options_]++
*gpubind bandwidth* [_options_]

# DESCRIPTION

A _rank_ is one of the processes that a job launcher such as *srun*, *mpirun* or *torchrun*
starts on a node. Run as a rank, *gpubind* picks its GPUs, binds it to the cores and memory
next to them, and becomes the command. In front of a job launcher, or of a script that calls
one, it preloads *libgpubind*(7), the _shim_, which binds the ranks as they start. It never
leaves the GPUs, CPUs or memory that the job was given.

*plan*
	Draw where each rank would go.

*compare*
	Run a whole job unbound and bound, in turns, and say which is faster. By default the job
	runs 26 times.

*report*
	Sum up the files of *--log* by job, user and program. *-* is standard input.

*status*
	Show where running processes really are, and who holds or waits for GPUs.

*fix*
	Move the threads and pages of misplaced processes next to their GPUs.

*doctor*
	Check that the node can run a GPU job.

*selftest*
	Check that gpubind works on this node's driver, and with its Python frameworks.

*bandwidth*
	Time copies between each GPU and near and far memory.

# OPTIONS

Each option is also a variable (*GPUBIND_CPU_SCOPE*) and a config key (*cpu-scope*). A flag
beats a variable, which beats the user's file, which beats the site's.

## Pick GPUs

*--gpus* _LIST_|free[:_N_]
	Keep the whole job on these GPUs, in this order: visible index, UUID or its start, MIG
	UUID, PCI address, or an Intel tile as in *0.1*. *free* leases one idle GPU for each rank
	on the node, all at once or none; *free:*_N_ leases the best-connected _N_.

*--wait*
	Queue until *--gpus free* finds enough idle GPUs.

*--wait-timeout* _SECONDS_
	Queue, but exit with 125 after so long.

*--jobs-per-gpu* _N_
	Let *--gpus free* share a GPU among up to _N_ jobs that give the same _N_.

*--lease-grace* _SECONDS_
	How long processes that outlive the command keep its lease while they use no GPU. The
	default is 60.

## Give GPUs to ranks

*--gpus-per-rank* _N_
	The default is an even share.

*--vendor* nvidia|amd|intel|ascend|cambricon|mthreads
	Whose GPUs to use on a mixed node.

*--view* auto|own|own-first|all
	What a rank sees: its own GPUs, its own and then the rest, or all in the job's order.
	*auto* is *all* for Python and torchrun programs, and otherwise *own*.

*--cpu-only-ranks* _LIST_
	Ranks that take no GPU.

*--map* _GPUS_=_CPUS_;...
	Fixed GPUs and CPUs for each rank. GPU indexes count the node's GPUs in PCI order.

## Give cores to ranks

*--cpus* _LIST_|_EXPR_
	The CPUs to divide: a list such as *0-3,8*, a mask such as *0x10f*, or likwid's domains
	*N*, *S0*, *M0*, *C0* and *G0* with positions, joined with *@*. *G:0-9* is ten threads next
	to each rank's own GPU.

*--cpus-per-rank* _N_
	Exactly this many cores for each rank.

*--cpu-scope* auto|slice|numa|all
	With *auto*, the default, a job that has all the GPUs of a socket gets all its cores.
	*slice* gives each rank only its part of the cores next to its GPUs, *numa* all of those,
	and *all* a part of every core.

*--cores* all|fast
	*fast* leaves out the slow cores of a processor that has two kinds.

*--fast-cpus* _LIST_
	The fast CPUs, where the machine does not tell.

*--reserve-cpus* _LIST_|l3|none
	Leave the cores of these CPUs to the system. *l3* is the first core of each L3 cache.

*--smt* _N_
	Use this many hardware threads of each core.

*--omp-threads* _N_|none
	Set *OMP_NUM_THREADS*, or leave it alone. By default it stays if set, and is otherwise
	the number of the rank's cores. A node's only rank gets it only under a CPU quota.

*--omp-bind*
	Set *OMP_PLACES=cores* and *OMP_PROC_BIND=close*, unless they are set.

## Place memory and network

*--memory* prefer|bind|interleave|none|host|hbm|_NODES_
	How pages go to the NUMA nodes of the rank's cores. *prefer*, the default, lets a full
	node spill over. *host* keeps them out of a GPU's memory, as on GH200. *hbm* or
	a list names other nodes, and may follow a mode, as in
	*bind:hbm*.

*--nic*[=_LIST_]
	Export the nearest RDMA or Slingshot ports for UCX, NCCL, libfabric and Cray MPICH. A
	list of names or patterns limits the choice, and *none* turns it off.

*--env* _NAME_=_TEMPLATE_
	Export a variable, with *{rank}*, *{size}*, *{global_rank}*, *{global_size}*,
	*{gpu}*, *{gpus}*, *{device}*, *{pci}*,
	*{cpus}*, *{cores}*, *{numa}*, *{nic}* and *{nics}* filled in. It may be repeated.

## Steer the shim

*--no-shim*
	Do not preload *libgpubind*(7).

*--peer* lazy|defer|off, *--steer* _NAME_|none
	See *libgpubind*(7).

*--render* auto|off
	With *auto*, the default, a process that owns exactly one GPU renders on it with EGL and
	Vulkan, unless it picks a device by identity, shows a window or renders in software.

## Describe the job and the machine

*--mode* normal|safe|observe
	How much to change. *safe* sets only cores and memory, and leaves each program its choice of
	GPU and its threads. *observe* changes nothing.

*--unbind*
	Inside a rank: give the command all the CPUs and GPUs of the job.

*--local-rank* _R_, *--local-size* _N_
	Override what the job launcher says.

*--programs* _NAME_=_FACT_
	Teach gpubind a program: *counts-devices*, *sets-threads*, *starts-ranks*, *schedules*,
	*daemon*, *shell*, *hides-shim*, *serves-job* or *opens-device-0*. Join facts with *+*. It may be repeated.

*--topology* _FILE_|example
	Use hwloc XML, or the built-in example, in place of this machine.

*--config* _FILE_
	Read this in place of the user's config file.

*--cache* _DIR_|off
	Where the hardware cache is kept. The default is _/tmp_.

## See and check what happens

*--strict*
	Treat a warning as an error.

*-v*, *--verbose*
	Explain each choice.

*--dry-run*
	Print this rank's placement, or what *fix* would do, and stop.

*--ranks* _N_
	For *plan*. The default is one rank for each GPU.

*--json*
	For *--dry-run*, and every subcommand but *bandwidth*.

*--svg* _FILE_
	Draw the plan, or the runs of *compare*, into a file.

*--emit* slurm|openmpi|sh
	Print the plan as srun flags, a rankfile or a script.

*--watch*
	Repeat *status* every two seconds.

*--timeout* _SECONDS_
	The time limit of each probe of the driver. The default is 30.

*-h*, *--help*, *-V*, *--version*
	Print and stop.

## Learn what binding gains

*--report*
	Print a line as each process that has used a GPU ends: where it ran, how long it waited
	for a CPU, and what to do about it.

*--log* _FILE_|syslog|off
	Append a line of JSON when a rank starts, when a process opens a GPU, and when that
	process exits. *{host}* and *{user}* are filled in.

*--runs* _N_
	The runs of each side of *compare*. The default is 12.

*--metric* _REGEX_
	Compare the number in the last match in the job's output, in place of wall time.

*--lower-is-better*
	That number is a time, not a speed.

*--try* _OPTIONS_
	Add a side with these options. It may be repeated.

# ENVIRONMENT

*GPUBIND_DISABLE*=all
	Run the command as it is, and turn the shim off. Only *--gpus* still holds.

# FILES

_/etc/gpubind/config.toml_
	The site's defaults. *GPUBIND_SITE_CONFIG* names another file.

_~/.config/gpubind/config.toml_
	The user's defaults. *XDG_CONFIG_HOME* is honoured.

_/tmp/gpubind-UID-HOST.\*_
	The cache. It can be removed at any time.

# EXIT STATUS

That of the command; 125 if gpubind fails, 126 if the command cannot run, 127 if it is not
found. *status*, *fix*, *doctor* and *selftest* exit with 1 when they find a fault that remains.
*compare* exits with 1 if a bound side fails, with 125 if the unbound one does, and with 130 after
Ctrl-C.

# EXAMPLES

```
srun --gpus-per-node=4 --ntasks-per-node=4 gpubind -- ./a.out
torchrun --nproc-per-node=4 --no-python gpubind -- python train.py
gpubind --gpus free --wait -- ./train
```

# SEE ALSO

*libgpubind*(7), *lstopo*(1), *numactl*(8), *taskset*(1)
