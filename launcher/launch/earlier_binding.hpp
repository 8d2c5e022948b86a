// Reads the two records that a process has inherited from an earlier gpubind, and works out what
// they mean for a new plan. The earlier gpubind may have bound an ancestor, such as the script that
// has started mpirun. It may also have bound this very process, if that was a script which has
// since run `exec python`.
//
// To "undo" a binding here is only to compute what the process would have had without it. Nothing
// in this file changes the process.
#pragma once

#include "common/record.hpp"
#include "common/undo_record.hpp"
#include "job/read.hpp"

namespace gpubind {

// How this process relates to the one that gpubind bound before.
enum class Nesting {
  // There is no earlier binding, or it was made on another node or in another allocation.
  none,
  // No new rank has appeared since the binding. This is the bound process or a plain descendant of
  // it, such as a program that a bound script runs. A new plan replaces the old one.
  same,
  // This is a new rank, and the bound process was not a rank, but for example a job script or
  // mpirun. The new ranks divide all that this parent had before it was bound.
  under_job_parent,
  // This is a new rank inside another rank, like those of torchrun in `srun torchrun`. The outer
  // rank's binding stays, and the new ranks divide its share.
  under_rank,
};

struct EarlierBinding {
  Nesting nesting = Nesting::none;
  // The inherited variables, with gpubind's changes taken back for each binding that is undone.
  Environment environment;
  // The GPUBIND_JOB of the binding that the new plan replaces, if there is one. A binding from
  // another node or allocation is undone too, but is not kept here.
  std::optional<UndoRecord> undone;
  // The text of `undone`. Ancestors with the same text in GPUBIND_JOB share that binding.
  std::string_view undone_text;
  // The inherited GPUBIND_STATE. It has no value if there is none, if it was written on another
  // node or in another allocation, or if it says that the process was left unbound.
  std::optional<Record> record;
  // The GPUBIND_STATE of a binding that stays in force, such as that of torchrun in
  // `srun torchrun`. This process must stay within that share.
  std::optional<Record> outer;
  // The GPUBIND_JOB of the binding that stays in force.
  std::optional<UndoRecord> outer_undo;
  // The tags of the job's lease (see `join_tags`), or empty if the job has none.
  std::string_view lease;
  // The tags of a lease that a launcher such as mpirun took in another step of the scheduler. That
  // launcher may have ended since, or may be on another node.
  std::string_view launchers_lease;
  // The ranks that the two records list as already dealt with (see `is_new_rank`).
  std::string seen;
  // The process has inherited a binding that was made on another node or in another allocation, as
  // the batch script of `gpubind -- sbatch job.sh` does.
  bool from_elsewhere = false;
  // This process or an ancestor was bound by `gpubind --` or the C library, and not just by the
  // preload.
  bool from_command = false;
  // The shim has moved this process's parent next to a GPU. So the CPUs that this process has
  // inherited are gpubind's choice and not the user's, although they differ from the record's.
  bool parent_was_moved = false;
  // Since the binding, the bound process or a descendant has set a visible list, such as
  // CUDA_VISIBLE_DEVICES.
  bool list_changed = false;

  // Returns whether the process is to be planned for the visible list that a wrapper script has
  // set. It is not if --gpus or a lease has picked the job's GPUs, since that choice stands.
  [[nodiscard]] bool has_wrappers_list() const {
    return list_changed && undone && undone->gpus.empty();
  }

  // Returns `variables` with the visible lists set back to what they were before the binding.
  [[nodiscard]] Environment with_original_lists(Environment variables) const;

  // Returns whether the binding that is replaced had a lease, which the new plan then keeps.
  [[nodiscard]] bool has_own_lease() const { return undone && !undone->lease.empty(); }

  // Returns the options that the outer rank has already applied, in the form that
  // `collect_settings` takes.
  [[nodiscard]] std::string_view applied_options() const;

  // Returns the CPUs and the memory policy that this process and its ancestors would have without
  // the binding that is undone.
  [[nodiscard]] GivenResources given_resources() const;
};

// The result holds views into `inherited`, which must outlive it. If `rebinds` is false, nothing is
// undone. That is for commands such as `status`, which only look at the process as it is.
// `names_rank` says that --local-rank makes this process a new rank.
EarlierBinding read_earlier_binding(const Environment& inherited, bool rebinds, bool names_rank);

// Removes the variables that were meant for the outer rank alone, so that an inner rank gets values
// of its own. For example, the outer OMP_NUM_THREADS counts the cores of all inner ranks together.
void drop_defaults(Environment& environment, const Record& outer);

// Returns the entry that stands for this variable and its present value in `Record::defaults`.
std::string default_mark(std::string_view name, const Environment& environment);

} // namespace gpubind
