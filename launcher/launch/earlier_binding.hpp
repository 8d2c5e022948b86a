// What an earlier gpubind, in an ancestor or in this very process, means for this one.
#pragma once

#include "common/record.hpp"
#include "common/undo_record.hpp"
#include "job/read.hpp"

namespace gpubind {

enum class Nesting {
  none,             // nothing that gpubind did before holds here
  same,             // the rank, or the head, that was bound before: it is planned anew
  under_job_parent, // a rank beneath a head: it divides what the head was given
  under_rank,       // a rank beneath another rank: it divides that rank's share
};

struct EarlierBinding {
  Nesting nesting = Nesting::none;
  Environment environment; // the inherited environment, with the binding undone if it is to be
  std::optional<UndoRecord> undone; // that binding
  std::string_view undone_text;
  std::optional<Record> record; // the inherited one
  std::optional<Record> outer;  // of the ancestor whose share this process stays within
  std::optional<UndoRecord> outer_undo;
  std::string_view lease;           // the tags of the lease that the job has; empty if it has none
  std::string_view launchers_lease; // the same, from a launcher in another step, which may be gone
  std::string seen;                 // see `find_rank`
  bool from_elsewhere = false;   // the binding was made on another node, or in another allocation
  bool from_command = false;     // see `UndoRecord::from_command`
  bool parent_was_moved = false; // by the shim, so the CPUs that this process has are ours too
  bool list_changed = false;     // the same process or a child of it has set a visible list since

  // Whether it is to be planned for that list. The GPUs of --gpus or of a lease stay as they are.
  [[nodiscard]] bool has_wrappers_list() const {
    return list_changed && undone && undone->gpus.empty();
  }

  // `environment` with the visible lists that the process had before it was bound.
  [[nodiscard]] Environment with_original_lists(Environment variables) const;

  [[nodiscard]] bool has_own_lease() const { return undone && !undone->lease.empty(); }

  // The options that the outer rank has applied, as `collect_settings` takes them.
  [[nodiscard]] std::string_view applied_options() const;

  // The state of this process and its ancestors, with the undone binding taken off.
  [[nodiscard]] GivenResources given_resources() const;
};

// The views point into `inherited`. With `rebinds` false nothing is undone: the command only
// looks at the process as it is. `names_rank`: a flag gives this process a rank.
EarlierBinding read_earlier_binding(const Environment& inherited, bool rebinds, bool names_rank);

// Removes what was set for the outer rank alone, so that an inner rank starts afresh.
void drop_defaults(Environment& environment, const Record& outer);

// A variable's entry in `Record::defaults`.
std::string default_mark(std::string_view name, const Environment& environment);

} // namespace gpubind
