// Single facts from /proc/PID/stat. A process that is gone or hidden is not alive.
#pragma once

#include <string>
#include <sys/types.h>

namespace gpubind {

bool is_alive(pid_t pid);
bool is_stopped(pid_t pid);

// Whether it runs in a terminal window or a remote login.
bool has_pseudo_terminal(pid_t pid);

// Tells the process from an earlier one with the same id.
std::string start_time(pid_t pid);

} // namespace gpubind
