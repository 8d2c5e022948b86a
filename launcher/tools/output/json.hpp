// The JSON document of `gpubind plan`.
#pragma once

#include "lease/listing.hpp"
#include "planner/plan.hpp"
#include "tools/inspect/repair.hpp"

namespace gpubind {

std::string plan_json(const Plan& plan, const Remarks& remarks);

// The JSON documents of `gpubind status` and `gpubind fix`.
std::string status_json(const Survey& survey, const std::vector<Verdicts>& verdicts,
                        const std::vector<LeaseListing>& leases, const std::vector<IdleGpu>& idle);

std::string fix_json(const Repair& repair, bool dry_run);

} // namespace gpubind
