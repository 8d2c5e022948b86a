// Deals the job's GPUs out to its ranks.
#pragma once

#include "core/plan/plan.hpp"

namespace gpubind {

using Hand = std::vector<size_t>; // positions in the job's list of GPUs, ascending

// A hand for each of `seats` ranks.
std::vector<Hand> deal_gpus(const Machine& machine, const Job& job, const Policy& policy,
                            const std::vector<GrantedGpu>& gpus, size_t seats, View view);

// Warns if ranks double up on a GPU while another of the job's has no rank.
void check_crowding(Plan& plan, const Job& job, const Policy& policy);

} // namespace gpubind
