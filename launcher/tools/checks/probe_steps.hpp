// The steps of the probe, grouped by the file that defines them. A function that returns a string
// returns the step's answer. The answer of any other step is empty.
#pragma once

#include <string>

namespace gpubind::probe {

// The text after the colon in a step, such as the `1` in `open:1`.
using Argument = const std::string&;

// probe_process.cpp

void drop_privileges();
std::string variable_value(Argument name);
std::string planned_gpu(); // the first of the GPUs that gpubind has given this process
void start_thread();

// Returns the CPU list of this process's threads. If they differ, all the lists are returned.
std::string cpus_of_threads();
std::string cpus_of_child();

// probe_devices.cpp

std::string has_libcuda();  // `yes` or `no`
std::string libcuda_file(); // with symbolic links resolved
void initialise();
std::string try_initialise();  // the number that cuInit returns
std::string describe_driver(); // the name of device 0, and the version of CUDA

// Returns the PCI address and the compute mode of each GPU, as in `0000:1a:00.0 0,0000:1b:00.0 3`.
std::string list_gpus();

// Returns the addresses of the GPUs on which this process has a primary context.
std::string list_contexts();

// Each makes the primary context of a GPU the current one.
void open_device(Argument ordinal);
void open_planned_gpu();

// Returns the address of the current context's GPU.
std::string current_gpu();

// probe_lookups.cpp

// Makes the later steps call the functions that cuGetProcAddress returns, as CUDA's runtime does.
// By default they call the functions that dlsym returns.
void use_lookups();

// Asks cuGetProcAddress many questions, and returns a hash of its answers. The answer is empty if
// the driver is too old to have cuGetProcAddress_v2.
std::string hash_of_lookups();

// probe_work.cpp. Each of these works in the current context, and answers `right` or `wrong`.

std::string run_kernel();
std::string copy_to_gpu_and_back();

// probe_peers.cpp

// Returns a word for each GPU, which has a character for each GPU: `1` if the first can reach the
// memory of the second, `0` if not, and `-` for itself. Two linked GPUs give `-1 1-`.
std::string peer_matrix();

// Takes two device numbers, as in `0+1`, and makes the shim's test copy in both directions. The
// step fails if a copy does. It answers `right`, or `risky` if the copy could hang the GPUs and so
// was not tried.
std::string make_test_copy(Argument ordinals);

// Returns the addresses of two GPUs that can safely be peers, joined by `+`, if there are any.
std::string find_linked_pair();

// Takes such a pair, opens both GPUs, and leaves the first one current. The four steps after this
// one work on that pair, from the first GPU to the second.
void open_pair(Argument addresses);
std::string copy_within_pair();     // `right` or `wrong`
std::string enable_pair();          // the number that cuCtxEnablePeerAccess returns
std::string disable_pair();         // the number that cuCtxDisablePeerAccess returns
std::string pair_state_in_driver(); // `on` or `off`, whatever the shim tells the program

// probe_libraries.cpp

// Returns the number that cudaGetDevice of the given libcudart returns. The answer is empty if that
// library cannot be loaded.
std::string try_runtime(Argument path);

// Loads the libcudart that the three steps after this one call.
void load_runtime(Argument path);
void runtime_get_device();
void runtime_set_device(Argument ordinal);
void runtime_make_context();

// Loads the library that engine.cpp builds, and returns the address of the GPU that it opens.
std::string open_engine(Argument path);

// probe_egl.cpp

// Returns the PCI address of each EGL device, in EGL's order.
std::string list_renderers();

// Renders on the EGL device with that number, and returns the address of the GPU that did the work.
std::string render_frame(Argument number);

// probe_bandwidth.cpp

void bind_to_cpus(Argument list);
void bind_to_memory(Argument numa_node);

// Returns each GPU's address, and the GB/s to it and from it, as in `0000:1a:00.0 24.1 25.9,...`.
std::string time_host_copies();

// Returns four numbers: the GB/s from device 0 to device 1 without peer access and with it, and the
// milliseconds that it takes to enable that pair and all pairs. The answer is empty if the two
// devices cannot be peers.
std::string time_peer_access();

} // namespace gpubind::probe
