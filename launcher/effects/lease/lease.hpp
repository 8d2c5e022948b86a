// `--gpus free`: leases on idle GPUs, for nodes with no GPU scheduler.
//
// A lease is a name in the abstract socket namespace. The kernel gives a name to one socket at a
// time, whoever its user, and frees it when the socket closes. No file is involved, so there is
// none to go stale, to be cleaned away or to be turned against another user.
#pragma once

#include "core/job.hpp"
#include "system/files.hpp"

namespace gpubind {

struct Lease {
  std::vector<GrantedGpu> gpus;
  std::vector<Descriptor> sockets;
};

// The candidates that are neither leased nor in use just now.
std::vector<GrantedGpu> idle_gpus(const Machine& machine, const std::vector<GrantedGpu>& candidates,
                                  Remarks& remarks);

// Takes `count` GPUs, all or none. With `wait`, queues behind those who came earlier.
Lease take_lease(const Machine& machine, const std::vector<GrantedGpu>& candidates, size_t count,
                 bool wait, Remarks& remarks);

// Hands the lease to a small process that holds it until `holder` ends. The program thus gets no
// descriptor that it could close or that its children could keep.
void keep_lease_for(pid_t holder, const Lease& lease);

} // namespace gpubind
