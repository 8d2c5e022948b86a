// The JSON documents of `gpubind plan` and `gpubind doctor`.
#pragma once

#include "core/plan/plan.hpp"
#include "effects/inspect/doctor.hpp"

namespace gpubind {

std::string plan_json(const Plan& plan, const Remarks& remarks);
std::string doctor_json(const std::vector<Check>& checks, bool healthy);

} // namespace gpubind
