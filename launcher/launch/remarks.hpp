// Chooses which remarks on a plan a process prints, and when.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

// Returns the line that -v prints.
std::string describe_place(const Decision& decision);

// The remarks that this process is to make. Every rank makes the same ones on the node, so only
// the first says those.
Remarks own_remarks(const Invocation& call, const Decision& decision);

// A remark on a plan may not come true: a script may yet set another visible list, a program that
// sees every GPU may pick another, and a process that has only inherited LOCAL_RANK may use none.
// Such a remark is moved from `remarks` into the decision. See `Record::remark`.
void defer_remarks(Remarks& remarks, Decision& decision, const Invocation& call,
                   const Target& target);

} // namespace gpubind
