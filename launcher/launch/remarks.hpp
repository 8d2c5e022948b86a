// Chooses which remarks on a plan a process prints, and when.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

// Prints a note if the command line has --wait, but asks for no GPUs to wait for.
void note_needless_wait(const Invocation& call);

// Returns the line that -v prints.
std::string describe_place(const Decision& decision);

// Returns the remarks that this process is to print. All ranks arrive at the same remarks about the
// node as a whole, so only the first rank gets those, except under --strict or -vv.
Remarks own_remarks(const Invocation& call, const Decision& decision);

// Holds back the remarks that may turn out to be false. Take "this rank's CPUs are far from its
// GPU". A script may yet set another visible list, a program that sees every GPU may pick another,
// and a process that has only inherited LOCAL_RANK may use no GPU at all.
//
// Such remarks are removed from `remarks`. The first that is a warning, or is about far CPUs, goes
// into `decision.deferred`, and the shim prints it once the process uses CUDA (`Record::remark`).
void defer_remarks(Remarks& remarks, Decision& decision, const Invocation& call,
                   const Target& target);

} // namespace gpubind
