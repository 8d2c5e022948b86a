// How the C library asks the command, which plans for it as it does for the shim. Planning forks
// and loads libraries, and neither is safe in a program that has threads.
//
//   gpubind-library bind|plan|unbind PROGRAM LEASE SINCE [OPTION...]
//
// LEASE is the descriptor of a lease to replace, or -1, and SINCE is `Order::asked_at`. The stdin
// is a socket. On it the helper may say that it waits for GPUs, and then sends the answer: a file
// in memory, and the line of a new lease. Each field of the file ends with a NUL:
//
//   STATUS MESSAGE JSON RANKS [RANK DEVICE GPUS CPUS NODES]... CPUS MEMORY NODES [VARIABLE]...
//
// The last four are what the process is to have. An error has only the first two.
#pragma once

#include <string_view>

namespace gpubind {

constexpr std::string_view waiting_message = "waiting";
constexpr std::string_view answer_message = "answer";

} // namespace gpubind
