// The mark that tells which processes belong to a leased job.
//
// It is a number in the soft RLIMIT_LOCKS, a limit that Linux has ignored since 2.4.25. Unlike a
// variable, a descriptor or a session, it survives `env -i`, `setsid` and a daemon's clean-up, and
// every user can read it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <sys/types.h>

namespace gpubind {

enum class JobTag : uint64_t {};

void append(std::string& out, JobTag tag);
std::optional<JobTag> parse_tag(std::string_view text);

JobTag new_tag();

// Does nothing where the hard limit is too low or the kernel refuses.
void set_tag(pid_t pid, JobTag tag);

std::optional<JobTag> tag_of(pid_t pid);

// A living process of this user with the tag, or 0.
pid_t find_tagged(JobTag tag, bool (*also)(pid_t) = nullptr);

} // namespace gpubind
