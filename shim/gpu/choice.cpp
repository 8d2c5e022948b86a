#include "gpu/choice.hpp"

#include "process/loader.hpp"
#include "process/state.hpp"

namespace gpubind {
namespace {

bool contains_ignoring_case(std::string_view text, std::string_view part) {
  const auto same = [](char a, char b) { return lower(a) == lower(b); };
  return !part.empty() &&
         std::search(text.begin(), text.end(), part.begin(), part.end(), same) != text.end();
}

} // namespace

int fold_onto(int ordinal, int count) {
  if (ordinal < count)
    return ordinal;
  explain("device ", ordinal, " is not visible; using the rank's device ", ordinal % count);
  return ordinal % count;
}

bool is_steered(const void* caller) {
  const Record* record = known_record();
  if (record == nullptr || record->visible_count == 0 || record->view != View::all)
    return false;
  const std::string_view library = base_name(library_of(caller));
  // These take their devices from the program, whose `cuda:0` must stay GPU 0.
  for (const std::string_view never :
       {"libcudart", "libnccl", "libucp", "libucs", "libuct", "libucm", "libucx"})
    if (library.starts_with(never))
      return false;
  for (std::string_view names = record->steer; !names.empty();)
    if (contains_ignoring_case(library, take_field(names, ',')))
      return true;
  return false;
}

} // namespace gpubind
