// Looks at a process's ancestors to find out which job launcher started it.
//
// Rank variables are inherited, so those of several launchers may be set at once. Under
// `srun torchrun`, for example, a worker has both SLURM_LOCALID and LOCAL_RANK. A variable may also
// be left over from a shell or a container image. So we walk up from the process, and look for the
// first ancestor that is a launcher's daemon (the process that starts ranks on a node), or that
// does not have a launcher's variables itself. That ancestor started the rank.
#pragma once

#include "common/rank.hpp"
#include "os/process.hpp"

#include <deque>

namespace gpubind {

struct Ancestor {
  Process process;
  // The variables with which the process started. This has no value if we may not read them.
  std::optional<Environment> environment;
};

// The chain of a process's ancestors, starting with its parent. Reading one ancestor from /proc
// takes about 25 µs, so each is read only when a caller first asks for it.
class Ancestors {
public:
  // Makes a chain from given ancestors, for tests. `complete` is the answer for `is_complete`.
  Ancestors(std::vector<Ancestor> ancestors, bool complete);
  static Ancestors starting_at(pid_t parent);

  // Returns the parent at depth 0, the grandparent at depth 1, and so on. Returns null past the
  // last ancestor that can be seen.
  const Ancestor* at(size_t depth);
  // Returns whether the chain reaches up to the node's first process. It does not in a container
  // with a PID namespace of its own, or where /proc hides other users' processes.
  [[nodiscard]] bool is_complete() const;

private:
  Ancestors() = default;

  std::deque<Ancestor> known_;
  pid_t next_ = 0;
  std::optional<bool> complete_;
};

// The ancestor that started a rank.
struct Starter {
  size_t depth = 0;       // as `Ancestors::at` counts
  bool is_daemon = false; // it is known as the launcher's daemon, by its name or its command
};

// Finds the ancestor that gave `rank` its variables. That is the launcher's daemon if we find one,
// and otherwise the nearest ancestor that does not have the same rank in its own variables. Returns
// nothing if neither can be seen.
std::optional<Starter> find_starter(const Rank& rank, Ancestors& ancestors);

// Returns the rank of this process. If the variables of several launchers are set, the launcher
// that is the nearest ancestor wins. The ranks listed in `seen` are ignored (see `is_new_rank`).
Rank choose_rank(const Environment& environment, std::string_view seen, Ancestors& ancestors);

// Returns whether the rank's variables seem to come from no launcher, as when they were left over
// in a shell. That is so for a bare LOCAL_RANK (see `Rank::is_bare`), and when we can see all the
// ancestors and the launcher's daemon is not among them.
bool has_no_launcher(const Rank& rank, Ancestors& ancestors);

} // namespace gpubind
