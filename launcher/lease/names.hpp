// The socket names through which the jobs of a node tell each other which GPUs they hold and which
// they wait for. lease/job_lease.hpp explains how a lease works as a whole.
//
// The names are in Linux's abstract socket namespace. The kernel gives a name to one socket at a
// time, whichever user asks, and frees the name when that socket is closed. No file is involved, so
// no file can go stale, be removed by a cleaner of /tmp, or be used to attack another user.
//
//   gpubind/lease/GPU/                the lock: whoever holds it has leased the GPU
//   gpubind/lease/GPU/shared/N        the holder of the lock lets up to N jobs share the GPU
//   gpubind/lease/GPU/seat/K          slot number K, which one of the sharing jobs holds
//   gpubind/lease/GPU/seat/K/limit/N  the job in slot K has asked for --jobs-per-gpu N
//   gpubind/lease/GPU/by/TAG          the job with this tag holds the lock or a slot
//   gpubind/queue/GPU/TICKET.TAG      the job with this tag waits for the GPU
//   gpubind/waiter/TICKET             a waiting job's listener, for the jobs behind it in the queue
//   gpubind/job/TAG/...               the job's user, process id and so on; see lease/entries.hpp
//   gpubind/helper/UID/JOB/N          a lease helper's listener, for the ranks of its job
//
// GPU stands for a GPU's key (see `gpu_key`). A *tag* identifies one job's lease. A *ticket*
// records when a job joined the queue.
//
// A job that asks for a lease inside another lease competes only with the other jobs in that outer
// lease. So its keys end with `@` and the start of the outer lease's tag.
//
// The lock and the slots show other versions of gpubind that a GPU is taken, so their names must
// not change (see lease/gpu_locks.hpp). All the other names may change freely.
#pragma once

#include "common/kernel.hpp"
#include "common/lease_address.hpp"
#include "os/files.hpp"
#include "planner/job.hpp"

#include <functional>

namespace gpubind {

// Sockets that are bound to names. The names are held until the sockets are closed.
using HeldNames = std::vector<Descriptor>;

// Returns a new socket that is bound to the name, or an invalid one if the name is taken.
Descriptor bind_name(std::string_view name, int type = marker_socket_type);

// Returns a new socket that is connected to the name, or an invalid one if nobody listens there.
Descriptor connect_to_name(std::string_view name, int type);

// Whether a datagram socket holds the name. This cannot test a GPU's lock or a listener.
bool name_exists(std::string_view name);

// Return the name of a socket, and the name of the socket that it is connected to. The result is
// empty if there is no such name, or if it is not one of gpubind's.
std::string name_of_socket(int socket);
std::string name_of_peer(int socket);

// Reads the kernel's list of sockets, and calls `visit` for each name that starts with `prefix`,
// with the rest of that name. The list is slow to read, and it may miss a name while other sockets
// are opened and closed. So it never decides whether a GPU is leased.
void for_each_name(std::string_view prefix, const std::function<void(std::string_view)>& visit);

// Returns a tag for a new lease.
std::string new_tag();

// Leases can be nested, so a process knows its lease by a list of tags with dots between them. The
// outermost lease comes first. In `a.b.c`, the outer tags are `a.b` and the lease's own tag is `c`.
// A lease that is taken from the whole node has no outer tags.
std::string join_tags(std::string_view outer, std::string_view tag);
std::string_view outer_tags(std::string_view tags);
std::string_view own_tag(std::string_view tags);

// Returns the text that stands for the GPU in the names of the jobs inside the lease `outer`. It is
// made from the PCI address. For a MIG instance, or a device that gpubind cannot identify, it is
// the name that the visible list has for the device.
std::string gpu_key(const GrantedGpu& granted, std::string_view outer = {});

// Returns the name that exists for as long as the lease with these tags has the GPU.
std::string holder_name(const GrantedGpu& granted, std::string_view tags);
std::string holder_name_for_key(std::string_view key, std::string_view tag);

// Whether any job holds or waits for a lease inside the lease with this tag.
bool has_inner_leases(std::string_view tag);

// Returns a ticket for a job that began to wait at `time`. An earlier ticket sorts first as text.
std::string new_ticket(int64_t time = now());

// Returns the process that made the ticket, which for a waiting job is its lease helper.
pid_t pid_of_ticket(std::string_view ticket);

} // namespace gpubind
