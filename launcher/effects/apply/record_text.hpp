// Writes GPUBIND_STATE, the record that tells the shim what to do.
#pragma once

#include "core/plan/plan.hpp"
#include "sources/request/request.hpp"

namespace gpubind {

struct Inheritance {
  std::string defaults;        // see `Record::defaults`
  bool had_our_policy = false; // the process came with a memory policy that gpubind set
};

// `environment` is the program's, with the plan's variables written in.
std::string record_text(const Machine& machine, const Job& job, const Request& request,
                        const Plan& plan, const Environment& environment,
                        const Inheritance& inheritance);

} // namespace gpubind
