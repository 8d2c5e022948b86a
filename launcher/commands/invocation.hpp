// What every command starts from: the arguments, the environment and the merged options.
#pragma once

#include "base/record.hpp"
#include "core/plan/plan.hpp"
#include "sources/request/arguments.hpp"

namespace gpubind {

struct Invocation {
  Arguments arguments;
  Environment inherited;
  std::optional<Record> outer; // of a bound ancestor
  Environment environment;     // `inherited`, less what was set for that ancestor alone
  std::vector<Setting> settings;
  Request request;
  Rank rank;

  Invocation(Arguments parsed, Environment from);

  // Whether this process belongs to a rank that is bound already.
  [[nodiscard]] bool is_bound() const { return outer && outer->rank >= 0 && !rank; }

  // In front of the paths of devices and drivers; tests point it at a made-up node.
  [[nodiscard]] std::string root() const;

  // Says what the user is to hear. Under --strict, fails at the first degraded remark instead.
  void report(const Remarks& remarks) const;
};

struct MachineNeeds {
  bool ask_drivers = true;
  bool nic_ports = false;
  bool cache = true;
};

Machine load_machine(const Invocation& call, const MachineNeeds& needs);

// The remarks on the node and on every rank of the plan.
Remarks all_remarks(const Plan& plan);

} // namespace gpubind
