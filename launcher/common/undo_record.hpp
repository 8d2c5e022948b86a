// GPUBIND_JOB: what a process had been given before gpubind bound it.
//
// gpubind binds a command at once, though the command may turn out to be a wrapper: a script, or
// `time`, with a job launcher or a Python program beneath it. Whoever finds that out undoes the
// binding from this record and plans again. So no list of wrappers is needed.
//
// The text is `v1;key=value;key=value;undo=...`. Readers skip keys that they do not know.
#pragma once

#include "common/index_set.hpp"
#include "common/programs.hpp"

namespace gpubind {

constexpr std::string_view undo_variable = "GPUBIND_JOB";

// The views point into the text that it was parsed from. Lists are separated by commas.
struct UndoRecord {
  uint64_t host = 0;              // a fingerprint, as is the next
  uint64_t allocation = 0;        // 0: none
  bool head = false;              // ranks beneath divide what it was given, not its share of that
  bool commanded = false;         // the gpubind command stands above, and not only the preload
  bool leased = false;            // `gpus` are held by a lease
  Facts facts = {};               // that the plan was made for
  Facts awaited = {};             // that would change the plan
  std::string_view programs = {}; // see `facts_of_name`
  std::string_view seen = {};     // see `find_rank`
  std::string_view cpus = {};     // that it was given
  std::string_view bound = {};    // the CPUs that gpubind left it on
  std::string_view gpus = {};     // that --gpus confines the job to; empty: it does not
  uint64_t picked = 0;            // the fingerprint of that option's value
  std::string_view spent =
      {};                     // the options that have been applied, and mean nothing to inner ranks
  std::string_view undo = {}; // the variables that gpubind changed, with their values before
};

void write_undo_record(Writer& out, const UndoRecord& grant);
std::optional<UndoRecord> parse_undo_record(std::string_view text);

// A grant holds only on its own node and in its own allocation.
void mark_place(UndoRecord& grant, Variables variables);
bool holds_here(const UndoRecord& grant, Variables variables);

} // namespace gpubind
