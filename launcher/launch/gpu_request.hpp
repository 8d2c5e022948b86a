// Keeps a job on the GPUs that --gpus, a lease or a scheduler's grant names, in the cases where
// this process's visible list is not enough. For example, a program may rewrite the list, and srun
// gives its tasks lists of its own.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

// Returns the PCI addresses of the GPUs and their UUIDs, as two lists for a Record. Either list is
// empty if one of its entries is not known.
std::pair<std::string, std::string> identities_of(const std::vector<GrantedGpu>& gpus);

// The fields of the record that tell the shim which GPUs the job may open.
class RequestFields {
public:
  RequestFields(const Invocation& call, const Decision& decision);
  // The record holds views of the strings in this object, so this object must outlive it.
  void add_to(Record& record) const;

private:
  std::string gpus_;
  std::string uuids_;
  std::string lease_;
  uint64_t network_ = 0;
  bool lacks_lease_ = false;
};

// Throws an Error if nothing would keep the job on the GPUs that it has asked for or was granted.
//
// A launcher's visible list does not reach ranks that a scheduler starts, or that run on other
// nodes. Such ranks must apply the request themselves, so they need either the shim or `gpubind --`
// in front of their program. A command such as `env -i ./a.out` is refused too, since it drops the
// list. `has_list` says whether the launcher's visible list holds only the job's GPUs.
void check_request_holds(const Invocation& call, const Target& target, bool has_list);

} // namespace gpubind
