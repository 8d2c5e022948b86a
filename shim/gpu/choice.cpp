#include "gpu/choice.hpp"

#include "interpose/loader.hpp"
#include "process/state.hpp"

namespace gpubind {
namespace {

bool contains_ignoring_case(std::string_view text, std::string_view part) {
  const auto same = [](char a, char b) { return lower(a) == lower(b); };
  return !part.empty() &&
         std::search(text.begin(), text.end(), part.begin(), part.end(), same) != text.end();
}

// Python's extensions have names such as `_driver`, so a name with a slash is sought in the path.
bool is_listed(std::string_view names, std::string_view path) {
  while (!names.empty())
    if (const std::string_view name = take_field(names, ',');
        contains_ignoring_case(base_name(name) == name ? base_name(path) : path, name))
      return true;
  return false;
}

} // namespace

bool may_mean_rank(const Record& record, int ordinal) {
  return ordinal > 0 && ordinal < record.fold_below;
}

int fold_onto(int ordinal, int count) {
  if (ordinal < count)
    return ordinal;
  explain("device ", ordinal, " is not visible; using the rank's device ", ordinal % count);
  return ordinal % count;
}

// A program that begins with its rank means its own GPU. One that begins elsewhere is going through
// the devices, and must reach each of them.
bool means_own_gpu(const Record& record, int ordinal) {
  static constinit std::atomic<int> first_choice{-1};
  if (record.view != View::own_first || ordinal < 0)
    return false;
  int first = -1;
  if (first_choice.compare_exchange_strong(first, ordinal))
    first = ordinal;
  return ordinal > 0 && ordinal == record.rank && ordinal == first;
}

bool is_steered(const void* caller) {
  const Record* record = known_record();
  if (record == nullptr || record->visible_count == 0 || record->view != View::all)
    return false;
  const std::string_view path = library_of(caller);
  // These take their devices from the program, whose `cuda:0` must stay GPU 0.
  for (const std::string_view never : {"libcudart", "libnccl"})
    if (base_name(path).starts_with(never))
      return false;
  return is_listed(record->steer, path);
}

// openmm-torch runs a TorchForce on torch's device with OpenMM's number, and on OpenMM's memory.
bool shares_device_numbers() {
  enum class Answer { unknown, no, yes };
  static constinit std::atomic<Answer> answer{Answer::unknown};
  if (Answer unknown = Answer::unknown; answer == unknown) {
    const bool found = library_named("libOpenMMTorch") != nullptr;
    if (answer.compare_exchange_strong(unknown, found ? Answer::yes : Answer::no) && found)
      explain("nothing is steered, since openmm-torch gives OpenMM's device number to torch");
  }
  return answer == Answer::yes;
}

// Quadrants, which was gstaichi, writes device 0 into every DLPack tensor.
void warn_of_wrong_dlpack_device(const void* caller) {
  static constinit std::atomic<bool> warned;
  const std::string_view path = library_of(caller);
  if (is_listed("quadrants,gstaichi", path) && !warned.exchange(true))
    warn_or_stop(base_name(path),
                 " runs on this rank's GPU, but the tensors that it shares with torch will say "
                 "cuda:0; use `gpubind --view own`");
}

} // namespace gpubind
