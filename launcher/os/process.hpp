// Other processes, as /proc shows them. One that is gone or hidden gives an empty answer.
#pragma once

#include "planner/environment.hpp"

#include <sys/types.h>

namespace gpubind {

struct Process {
  pid_t pid = 0; // 0: there is no such process
  pid_t parent = 0;
  std::string name = {};
  bool alive = false; // some thread of it has not ended
  bool stopped = false;
  bool has_pseudo_terminal = false; // it runs in a terminal window or a remote login
  int64_t cpu_time = 0;             // in nanoseconds, with that of the children it has waited for
  uint64_t start_time = 0;          // tells it from an earlier process with the same id
};

std::string process_path(pid_t pid, std::string_view entry);
Process read_process(pid_t pid);
bool descends_from(pid_t pid, pid_t ancestor); // or is that process
std::vector<std::string> read_command(pid_t pid);

// Those that its main thread has started.
std::vector<pid_t> children_of(pid_t pid);

// As it was when the process started its program.
std::optional<Environment> read_environment(pid_t pid);
std::optional<uid_t> owner_of(pid_t pid);

// Its number, if it has no name.
std::string user_name(uid_t user);

// The first label of this machine's name.
std::string host_name();

} // namespace gpubind
