#include "ask/answer.hpp"

#include "os/socket.hpp"
#include "planner/error.hpp"

namespace gpubind {

Environment askers_environment() {
  std::vector<const char*> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const bool is_marked = std::string_view(*entry).starts_with(job_variable_mark);
    entries.push_back(*entry + (is_marked ? job_variable_mark.size() : 0));
  }
  entries.push_back(nullptr);
  return Environment(entries.data());
}

pid_t living_asker(std::string_view word) {
  // If the asker starts its children in a new PID namespace, this process cannot see it, and
  // getppid returns 0. The check is then left out.
  const pid_t parent = getppid();
  if (parent != 0 && parent != parse_number(word))
    fail("the process that was to be bound has ended; start the job again");
  return parent;
}

void Answer::add_changes(const Environment& before, const Environment& after) {
  for (std::string_view entry : before.entries())
    if (const std::string_view name = take_field(entry, '='); !name.empty() && !after.get(name))
      add(key::unset, name);
  // A copy of an Environment shares its unchanged entries with the original. So an entry is new if
  // its address is not among the old ones.
  for (const char* entry : after.entries())
    if (std::ranges::count(before.entries(), entry) == 0)
      add(key::set, entry);
}

void Answer::add_memory_policy(const MemoryPolicy& before) {
  if (const MemoryPolicy now = get_memory_policy(); now != before)
    add(key::memory, word_for(now.mode), " ", now.nodes);
}

void Answer::send(std::string_view outcome) {
  if (lease_)
    send_message(STDOUT_FILENO, answer_field(key::lease), {lease_.get()});
  add(key::end, outcome);
  print(text_);
}

} // namespace gpubind
