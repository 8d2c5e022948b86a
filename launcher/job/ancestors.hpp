// Who is a rank, by the evidence of the process's ancestors.
//
// Rank variables are inherited, so several launchers' may be set at once: an outer launcher's, or
// stale ones from a shell or an image. Going up from the process, the first ancestor that is a
// launcher's daemon, or that lacks a launcher's variables, is the one that started the rank.
#pragma once

#include "common/rank.hpp"
#include "os/process.hpp"

#include <deque>

namespace gpubind {

struct Ancestor {
  Process process;
  std::optional<Environment> environment; // as it started; nothing if that cannot be read
};

// Nearest first. Each costs about 25 µs, so they are read only as far as they are asked for.
class Ancestors {
public:
  // `whole`: the chain is the node's, and is not cut short by a container.
  Ancestors(std::vector<Ancestor> ancestors, bool whole);
  static Ancestors starting_at(pid_t parent);

  // Null past the last.
  const Ancestor* at(size_t depth);
  [[nodiscard]] bool is_whole() const;

private:
  Ancestors() = default;

  std::deque<Ancestor> known_;
  pid_t next_ = 0;
  std::optional<bool> whole_;
};

struct Starter {
  size_t depth = 0;
  bool named = false; // it is called as the launcher's daemon is
};

// The ancestor that gave `rank` its variables; nothing if none can be seen to have.
std::optional<Starter> find_starter(const Rank& rank, Ancestors& ancestors);

// Of the new ranks that the variables show, the one whose starter is nearest.
Rank choose_rank(const Environment& environment, std::string_view seen, Ancestors& ancestors);

// Whether every ancestor can be seen, and none is the daemon of the rank's launcher.
bool has_no_launcher(const Rank& rank, Ancestors& ancestors);

} // namespace gpubind
