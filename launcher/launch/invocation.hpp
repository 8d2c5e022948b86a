// What every command starts from: the arguments, the environment and the merged options.
#pragma once

#include "launch/earlier_binding.hpp"
#include "machine/load.hpp"
#include "options/arguments.hpp"
#include "planner/plan.hpp"

namespace gpubind {

// The codes of the two remarks that tell where a process is. -v prints the first.
constexpr Code placed_code{"placed"};
constexpr Code new_mask_code{"mask-replaced"};

struct MachineNeeds {
  bool ask_drivers = true;
  bool nic_ports = false;
  bool links = false; // even if the plan needs none
  bool cache = true;
};

struct Invocation {
  Arguments arguments;
  Environment inherited;
  pid_t process; // that is to be placed: this one, or one that has started it to ask
  EarlierBinding earlier;
  Environment environment; // as it was given, less what was set for an outer rank alone
  std::vector<Setting> settings;
  Request request;
  bool by_site_default = false; // the mode is the site's: the job's user has not asked for gpubind
  mutable Ancestors ancestors;  // of `process`
  Rank rank;

  // What the shim has seen in the libraries of the process, which only the loader can list.
  Facts facts_from_shim;

  // For the library: see `LeaseRequest`.
  int replaced_lease = -1;
  int64_t asked_at = 0;
  std::function<void()> on_wait;

  Invocation(Arguments parsed, Environment from, pid_t asker = 0);

  // Nothing is to be changed or leased.
  [[nodiscard]] bool is_dry_run() const;

  // In front of the paths of devices and drivers; tests point it at a made-up node.
  [[nodiscard]] std::string root() const;
  [[nodiscard]] MachineSource machine_source(const MachineNeeds& needs) const;

  // Under --strict, fails at the first degraded remark.
  void check(const Remarks& remarks) const;

  // The same, and then says what the user is to hear.
  void report(const Remarks& remarks) const;
};

// The remarks on the node and on every rank of the plan.
Remarks all_remarks(const Plan& plan);

} // namespace gpubind
