#include "base/start.hpp"

#include "base/rank.hpp"

namespace gpubind {
namespace {

// The launcher has flags of its own to apply, also behind a wrapper such as `env` or `taskset`.
bool is_launcher_itself(std::span<const char* const> command) {
  const auto is_gpubind = [](const char* word) { return base_name(word) == "gpubind"; };
  return is_gpubind(command[0]) ||
         (has_field("env,nice,numactl,setsid,stdbuf,taskset,time,timeout", base_name(command[0])) &&
          std::ranges::any_of(command, is_gpubind));
}

} // namespace

Start decide_start(Variables variables, std::span<const char* const> command,
                   const Record* record) {
  const Rank rank = find_rank(variables, record != nullptr ? record->seen : "");
  return rank && !is_launcher_itself(command) && !is_job_launcher(command) ? Start::bind
                                                                           : Start::as_it_is;
}

} // namespace gpubind
