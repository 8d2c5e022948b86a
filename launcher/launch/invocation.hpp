// What every command starts from: the arguments, the environment and the merged options.
#pragma once

#include "launch/inherited.hpp"
#include "options/arguments.hpp"
#include "planner/plan.hpp"

namespace gpubind {

struct Invocation {
  Arguments arguments;
  Environment inherited;
  Heritage heritage;
  Environment environment; // as it was given, less what was set for an outer rank alone
  std::vector<Setting> settings;
  Request request;
  mutable Ancestors ancestors;
  Rank rank;

  Invocation(Arguments parsed, Environment from);

  // In front of the paths of devices and drivers; tests point it at a made-up node.
  [[nodiscard]] std::string root() const;

  // Says what the user is to hear. Under --strict, fails at the first degraded remark instead.
  void report(const Remarks& remarks) const;
};

struct MachineNeeds {
  bool ask_drivers = true;
  bool nic_ports = false;
  bool links = false; // even if the plan needs none
  bool cache = true;
};

Machine load_machine(const Invocation& call, const MachineNeeds& needs);

// The remarks on the node and on every rank of the plan.
Remarks all_remarks(const Plan& plan);

} // namespace gpubind
