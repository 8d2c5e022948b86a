#include "common/start.hpp"

#include "common/rank.hpp"
#include "common/undo_record.hpp"
#include "common/wrappers.hpp"

namespace gpubind {

Start decide_start(Variables variables, std::span<const char* const> command,
                   const Record* record) {
  if (base_name(command[0]) == "gpubind") // it has flags of its own to apply
    return Start::as_it_is;
  const auto grant = parse_undo_record(variables.get(undo_variable).value_or(""));
  if (find_rank(variables, record != nullptr ? record->seen : "", grant ? grant->seen : ""))
    return Start::bind;
  if (!grant)
    return Start::as_it_is;
  const bool outdated = !holds_here(*grant, variables) ||
                        !(facts_of_command(command, grant->programs) & grant->awaited).empty() ||
                        (grant->awaited.has(Fact::counts_devices) && writes_gpu_list(command));
  return outdated ? Start::resume : Start::as_it_is;
}

} // namespace gpubind
