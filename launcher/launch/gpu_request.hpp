// Makes --gpus, a lease and a grant hold where this process's visible list is not enough.
#pragma once

#include "launch/decision.hpp"

namespace gpubind {

// The PCI addresses of the GPUs, and their UUIDs, as a record lists them. Either list is empty if
// one of its entries is not known.
std::pair<std::string, std::string> identities_of(const std::vector<GrantedGpu>& gpus);

// Holds the text of the record's fields that tell the shim which GPUs the job may open.
class RequestFields {
public:
  RequestFields(const Invocation& call, const Decision& decision);
  void add_to(Record& record) const;

private:
  std::string gpus_;
  std::string uuids_;
  std::string lease_;
  uint64_t network_ = 0;
  bool lacks_lease_ = false;
};

// A launcher's visible list does not reach ranks that a scheduler starts, or that run on other
// nodes. Those apply the request themselves, so this fails if they will have neither the shim nor a
// gpubind of their own. It also fails for a command that clears its variables. `has_list` says
// whether the launcher is shown only the job's GPUs.
void check_request_holds(const Invocation& call, const Target& target, bool has_list);

} // namespace gpubind
