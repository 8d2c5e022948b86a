// Other processes, as /proc shows them. One that is gone or hidden gives an empty answer.
#pragma once

#include "planner/environment.hpp"

#include <string>
#include <sys/types.h>

namespace gpubind {

struct Process {
  pid_t pid = 0;
  pid_t parent = 0;
  std::string name;
  bool ended = false; // a zombie
};

std::string process_path(pid_t pid, std::string_view entry);
std::optional<Process> read_process(pid_t pid);
std::optional<Environment> read_environment(pid_t pid);
std::optional<uid_t> owner_of(pid_t pid);

// The first label of this machine's name.
std::string host_name();

// Single facts from /proc/PID/stat. A process that is gone or hidden is not alive.
bool is_alive(pid_t pid);
bool is_stopped(pid_t pid);

// Whether it runs in a terminal window or a remote login.
bool has_pseudo_terminal(pid_t pid);

// Tells the process from an earlier one with the same id.
std::string start_time(pid_t pid);

} // namespace gpubind
