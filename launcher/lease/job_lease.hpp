// `--gpus free`: leases idle GPUs for a job. This is the entry point of the folder.
//
// A *lease* is a job's claim on some of the node's GPUs, which all other jobs that ask for a lease
// respect. There is no daemon and no lock file. A job holds a GPU by binding a Unix socket to a
// name that stands for the GPU. The kernel gives each name to one socket at a time, and frees the
// name when the socket is closed, even by a crash (names.hpp).
//
// Take `mpirun -n 2 gpubind --gpus free --wait -- ./train`. Its lease goes through these steps:
//
// 1. Request. Each rank works out that the job needs two GPUs on this node, and which GPUs it may
//    choose from (job_lease.cpp). The first rank to get this far starts the job's *lease helper*, a
//    background process called gpubind-lease. Both ranks connect to the helper, send it the same
//    request, and sleep until it answers (client.hpp).
//
// 2. Choice. The helper looks for GPUs that have no lease, that no other job has waited longer for,
//    and that no other program uses. It takes both GPUs or neither (choice.hpp, gpu_locks.hpp). If
//    too few are idle, it joins the queue (queue.hpp). Without --wait it would refuse the request.
//
// 3. Grant. The helper tells each rank which GPUs the job has got, and the lease's *tag*, which is
//    a short unique id. The rank plans with those GPUs, calls `keep_lease`, and executes ./train.
//    The program inherits the connection to the helper, and the tag in GPUBIND_JOB. If it runs
//    `gpubind --gpus free` itself, either of the two shows that it is inside a lease, and the inner
//    job takes its GPUs from the outer lease.
//
// 4. Holding. The helper sleeps and keeps the sockets open. Copies of the sockets are attached to
//    each rank's connection, so the lease survives even if the helper is killed (backup.hpp). The
//    helper also publishes who the job is, for `gpubind status` (entries.hpp).
//
// 5. Release. When both ranks have ended, the helper looks for processes that they have left
//    behind, and keeps the lease while those still work (leftovers.hpp). Then it closes the sockets
//    and exits, and the first job in the queue finds the GPUs idle. A program that uses the C
//    library can give its GPUs back sooner, through `release_lease` (connection.hpp).
//
// With gpubind in front of mpirun, or in front of a program with no rank, the steps are the same.
// The helper then has one client, which asks for the whole job's GPUs.
#pragma once

#include "lease/client.hpp"
#include "options/request.hpp"

namespace gpubind {

// Leases GPUs and narrows `job` to them, or fails. The returned lease is empty if the process is a
// job launcher whose ranks will take the lease themselves.
Lease lease_gpus(Job& job, const Request& request, const Machine& machine,
                 const LeaseRequest& lease_request);

} // namespace gpubind
