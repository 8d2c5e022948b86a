// The JSON documents of `gpubind plan` and `gpubind doctor`.
#pragma once

#include "tools/checks/doctor.hpp"
#include "tools/inspect/repair.hpp"
#include "lease/listing.hpp"
#include "planner/plan.hpp"

namespace gpubind {

std::string plan_json(const Plan& plan, const Remarks& remarks);
std::string doctor_json(const std::vector<Check>& checks, bool healthy);

// The JSON documents of `gpubind status` and `gpubind fix`.
std::string status_json(const Survey& survey, const std::vector<Verdicts>& verdicts,
                        const std::vector<LeaseListing>& leases, const std::vector<IdleGpu>& idle);

std::string fix_json(const Repair& repair, bool dry_run);

} // namespace gpubind
