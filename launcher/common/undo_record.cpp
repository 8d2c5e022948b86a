#include "common/undo_record.hpp"

#include <sys/utsname.h>

namespace gpubind {
namespace {

constexpr std::string_view version = "v1";
constexpr std::string_view undo_key = "undo="; // comes last, and may hold any character

template <class G, class Visit>
void for_each_field(G& grant, Visit visit) {
  visit("host", grant.host);
  visit("allocation", grant.allocation);
  visit("head", grant.head);
  visit("commanded", grant.commanded);
  visit("leased", grant.leased);
  visit("facts", grant.facts.bits);
  visit("awaited", grant.awaited.bits);
  visit("programs", grant.programs);
  visit("seen", grant.seen);
  visit("cpus", grant.cpus);
  visit("bound", grant.bound);
  visit("gpus", grant.gpus);
  visit("picked", grant.picked);
  visit("spent", grant.spent);
}

} // namespace

void write_undo_record(Writer& out, const UndoRecord& grant) {
  out << version << ";";
  for_each_field(grant, [&]<class T>(std::string_view key, const T& value) {
    if (value == T{})
      return;
    if constexpr (std::same_as<T, bool>)
      out << key << "=1;";
    else
      out << key << "=" << value << ";";
  });
  out << undo_key << grant.undo;
}

std::optional<UndoRecord> parse_undo_record(std::string_view text) {
  if (take_field(text, ';') != version)
    return std::nullopt;
  UndoRecord grant;
  while (!text.starts_with(undo_key)) {
    if (text.empty())
      return std::nullopt;
    std::string_view value = take_field(text, ';');
    const std::string_view key = take_field(value, '=');
    for_each_field(grant, [&]<class T>(std::string_view name, T& field) {
      if (name != key)
        return;
      if constexpr (std::same_as<T, bool>)
        field = value == "1";
      else if constexpr (std::integral<T>)
        field = parse_number<T>(value).value_or(0);
      else
        field = value;
    });
  }
  text.remove_prefix(undo_key.size());
  grant.undo = text;
  return grant;
}

void mark_place(UndoRecord& grant, Variables variables) {
  utsname system{};
  uname(&system);
  grant.host = fingerprint(system.nodename);
  grant.allocation = 0;
  // A step within an allocation is granted CPUs and GPUs of its own.
  for (const char* name :
       {"SLURM_JOB_ID", "SLURM_STEP_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"})
    if (const std::string_view value = variables.text(name); !value.empty())
      grant.allocation = fingerprint(value, fingerprint(name, grant.allocation));
}

bool holds_here(const UndoRecord& grant, Variables variables) {
  UndoRecord here;
  mark_place(here, variables);
  // Programs unset the scheduler's variables to hide it from their libraries.
  return here.host == grant.host && (here.allocation == 0 || here.allocation == grant.allocation);
}

} // namespace gpubind
