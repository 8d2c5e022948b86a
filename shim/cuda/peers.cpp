#include "cuda/peers.hpp"

#include "ask/answer.hpp"
#include "common/lock.hpp"
#include "common/peer_proof.hpp"
#include "cuda/copies.hpp"
#include "cuda/pairs.hpp"
#include "process/state.hpp"

#include <bit>

namespace gpubind {
namespace {

using driver::api;
using driver::End;
using driver::end_of;
using driver::in_context;

// The shim enables a direction once the program has copied this many bytes that way.
constexpr uint64_t worthwhile_bytes = uint64_t{1} << 20;

// What the shim knows about direct copies between two devices. This is a property of the hardware,
// so it is kept when their contexts end.
struct DevicePair {
  // Whether the proof has passed: [0] from the lower device number to the higher, and [1] back.
  std::array<bool, 2> proved;
  // The link is unsafe or has failed its proof, so the shim enables neither direction.
  bool refused;
  // The program has enabled or disabled one of the directions itself.
  bool left_to_program;
  // How many copies have stayed staged so far because the proof could not run.
  unsigned waiting_copies;
  // What went wrong in the proof, as words for the warning. It is empty if nothing did.
  std::string_view problem;
};

constexpr int max_peer_devices = 64;

// The mutex guards `device_pairs`, `links`, the proofs, and all writes to `decided`.
constinit Mutex peers_mutex;
constinit std::array<std::array<DevicePair, max_peer_devices>, max_peer_devices> device_pairs{};
constinit Links links;

// Nonzero for a direction whose copies need nothing more from the shim, whether they are direct or
// staged. Copies read it without the lock. It is cleared whenever a decision may have to change.
constinit PairCounts decided;

constinit PairCounts bytes_copied;
constinit std::atomic<bool> has_deferred;
constinit std::atomic<bool> has_seen_pair;

// The number of threads that are about to pass a copy to the driver, in a direction whose proof has
// not run yet. A proof enables peer access before it knows whether the link works, so it must not
// start while there are such threads: their data could take the untested link. `has_undecided_copy`
// says whether this thread is one of them.
constinit std::atomic<int> undecided_copies;
__attribute__((tls_model("initial-exec"))) thread_local bool has_undecided_copy = false;

// True while this thread holds the mutex. Another interposer may sit between a hook and the driver,
// and call the driver through a pointer that it got from the shim. That call enters a hook again,
// which must not take the mutex a second time.
__attribute__((tls_model("initial-exec"))) thread_local bool holds_peers_lock = false;

class PeersLock {
public:
  PeersLock() : lock_(peers_mutex) { holds_peers_lock = true; }
  PeersLock(const PeersLock&) = delete;
  PeersLock& operator=(const PeersLock&) = delete;
  ~PeersLock() { holds_peers_lock = false; }

private:
  Lock lock_;
};

// Returns the mode of --peer. Returns `off` before cuInit, and in a hook that was entered from
// under the mutex.
PeerMode peer_mode() {
  const bool running = api.current.address.load() != nullptr;
  return running && !holds_peers_lock ? current_record().peer : PeerMode::off;
}

bool can_link(const End& from, const End& to) {
  int can = 0;
  return from.device != to.device &&
         api.can_access_peer(&can, from.device, to.device) == cuda::success && can != 0;
}

// Disables a direction that the shim has enabled.
void evict(Link* link) {
  explain("evicting the lazy peer access from device ", link->from.device, " to ", link->to.device);
  in_context(link->from.context, [&] { return api.disable_peer(link->to.context); });
  links.remove(link);
  decided.clear();
}

// Calls `enable` for a direction that the program has asked for. A GPU can have only a limited
// number of peers, and the shim's lazy links must not use up a slot that the program needs. So as
// long as the driver reports too many peers, this disables a lazy pair on either device and tries
// again.
template <class Enable>
cuda::Result enable_evicting_lazy(End from, End to, Enable enable) {
  cuda::Result result = enable();
  for (const cuda::Device device : {from.device, to.device})
    while (result == cuda::too_many_peers) {
      const auto victim = std::ranges::find_if(links.all(), [&](const Link& link) {
        return link.access == Access::lazy && !link.from_ending && !link.to_ending &&
               (link.from.device == device || link.to.device == device);
      });
      if (victim == links.all().end())
        break;
      const Link gone = *victim;
      evict(&*victim);
      if (Link* back = links.find(gone.to.context, gone.from.context);
          back != nullptr && back->access == Access::lazy)
        evict(back);
      result = enable();
    }
  return result;
}

cuda::Result enable_direction(const End& from, const End& to) {
  const cuda::Result result =
      in_context(from.context, [&] { return api.enable_peer(to.context, 0); });
  if (result == cuda::success)
    explain("enabled peer access from device ", from.device, " to ", to.device, " for a copy");
  else
    explain("no peer access from device ", from.device, " to ", to.device, " (error ", result, ")");
  return result;
}

// Enables a deferred direction. The program has asked for it itself, so no proof is made.
void enable_if_deferred(const End& from, const End& to) {
  const Link* link = links.find(from.context, to.context);
  if (link != nullptr && link->access == Access::deferred &&
      enable_evicting_lazy(from, to, [&] { return enable_direction(from, to); }) == cuda::success)
    links.find(from.context, to.context)->access = Access::by_program;
}

bool can_add(const End& from, const End& to) {
  return links.find(from.context, to.context) == nullptr && !links.full() && can_link(from, to);
}

bool add_lazy(const End& from, const End& to) {
  if (enable_direction(from, to) != cuda::success)
    return false;
  links.add({from, to, Access::lazy});
  return true;
}

// Disables whichever of the two directions between `a` and `b` the shim has enabled.
void drop_lazy(const End& a, const End& b) {
  for (const auto& [from, to] : {std::pair(a, b), std::pair(b, a)})
    if (Link* link = links.find(from.context, to.context);
        link != nullptr && link->access == Access::lazy)
      evict(link);
}

DevicePair* device_pair_of(const End& a, const End& b) {
  const auto [low, high] = std::minmax(a.device, b.device);
  return low >= 0 && high < max_peer_devices ? &device_pairs[low][high] : nullptr;
}

// There are two forms of this warning, and a process prints each of them once at most.
void warn_of_failed_proof(const DevicePair& pair, const End& a, const End& b) {
  static constinit std::array<bool, 2> warned{};
  if (!std::exchange(warned[pair.left_to_program ? 1 : 0], true))
    say("warning", "a test copy between GPUs ", driver::BusId(a.device).text(), " and ",
        driver::BusId(b.device).text(), " ", pair.problem,
        pair.left_to_program
            ? ", and the program has enabled peer access between them, so its own bytes may be "
              "wrong"
            : ", so their copies go through the host",
        "; check the IOMMU and ACS with `gpubind doctor`");
}

// Returns whether even the proof could hang the GPUs, which would also hang the program's next
// synchronization. That can happen over PCIe behind an IOMMU that translates addresses. In a
// virtual machine the host's IOMMU cannot be seen, so PCIe counts as unsafe there, unless the user
// gives `--peer lazy`.
bool is_unsafe(PeerMode mode, const End& a, const End& b) {
  const bool behind_iommu = risks_hang(a.device, b.device);
  if (!behind_iommu && (mode == PeerMode::lazy || !may_hide_iommu(a.device, b.device)))
    return false;
  explain("copies between devices ", a.device, " and ", b.device, " stay staged: they cross PCIe ",
          behind_iommu ? "behind a translating IOMMU"
                       : "in a virtual machine; if `gpubind doctor` passes, give --peer lazy");
  return true;
}

// Enables the direction if that is safe, and runs the proof if the direction has not passed it yet.
// Returns true if the matter is decided, whether the direction was enabled or not. Returns false if
// the proof cannot run at the moment, so that a later copy must try again.
bool enable_if_safe(PeerMode mode, const End& from, const End& to) {
  DevicePair* pair = device_pair_of(from, to);
  if (pair == nullptr || pair->refused || !can_add(from, to))
    return true;
  bool& proved = pair->proved[from.device < to.device ? 0 : 1];
  if (proved) {
    add_lazy(from, to);
    return true;
  }
  pair->refused = pair->waiting_copies == 0 && is_unsafe(mode, from, to);
  if (pair->refused)
    return true;
  // The proof has to wait if another thread has an undecided copy under way, or if the GPUs are too
  // busy or too full. An attempt can take 0.1 s, so only copies 1, 2, 4, 8 and so on make one.
  if (!std::has_single_bit(++pair->waiting_copies) ||
      undecided_copies > (has_undecided_copy ? 1 : 0) || !prepare_proof(from, to))
    return false;
  pair->waiting_copies = 0;
  if (!add_lazy(from, to))
    return true;
  pair->problem = finish_proof(from, to);
  proved = pair->problem.empty();
  pair->refused = !proved;
  if (pair->refused) {
    drop_lazy(from, to);
    warn_of_failed_proof(*pair, from, to);
  }
  return true;
}

// Notes that the program manages peer access between these two devices itself.
void leave_to_program(const End& a, const End& b) {
  if (DevicePair* pair = device_pair_of(a, b))
    pair->left_to_program = true;
}

// The slow path of `prepare_copy`. It enables the deferred directions between the two contexts, and
// enables a lazy one if enough bytes have been copied (`is_worthwhile`). If nothing remains to be
// done, it marks the direction as decided, so that later copies do not come here.
__attribute__((noinline)) void decide_direction(cuda::Context source, cuda::Context target,
                                                bool is_worthwhile, cuda::Stream stream) {
  const PeerMode mode = peer_mode();
  // If the stream is being captured into a graph, nothing is copied yet, so leave the decision to a
  // later copy. An error from the query is taken to mean the same, unless the driver merely lacks
  // the function.
  int capturing = 0;
  if (mode != PeerMode::off) {
    const cuda::Result result = api.capture_status(stream, &capturing);
    if (capturing != 0 || (result != cuda::success && result != cuda::not_found))
      return;
  } else if (holds_peers_lock || known_record() == nullptr) {
    return;
  }
  const PeersLock lock;
  if (mode != PeerMode::off) {
    const auto from = end_of(source);
    const auto to = end_of(target);
    if (!from || !to)
      return;
    has_seen_pair = true;
    // Another stream may be in a capture, and the driver calls below could invalidate it. The
    // relaxed capture mode prevents that. The second exchange restores the thread's own mode.
    int capture_mode = cuda::capture_mode_relaxed;
    api.exchange_capture_mode(&capture_mode);
    enable_if_deferred(*from, *to);
    enable_if_deferred(*to, *from);
    const DevicePair* pair = device_pair_of(*from, *to);
    const bool done = (pair != nullptr && pair->left_to_program) ||
                      (is_worthwhile && enable_if_safe(mode, *from, *to));
    api.exchange_capture_mode(&capture_mode);
    if (!done && is_worthwhile && !std::exchange(has_undecided_copy, true))
      ++undecided_copies;
    if (!done)
      return;
  }
  decided.add(source, target, 1);
}

void mark_ending(cuda::Context context, bool ending) {
  for (Link& link : links.all()) {
    if (link.from.context == context)
      link.from_ending = ending;
    if (link.to.context == context)
      link.to_ending = ending;
  }
}

} // namespace

void prepare_copy(cuda::Context from, cuda::Context to, size_t size, cuda::Stream stream) {
  if (from == to || from == nullptr || to == nullptr || decided.of(from, to) != 0)
    return;
  // A direction that the program has asked for under `--peer defer` must be enabled at its first
  // copy, however small. So once anything is deferred, small copies take the slow path too.
  const bool is_worthwhile = bytes_copied.add(from, to, size) >= worthwhile_bytes;
  if (is_worthwhile || has_deferred)
    decide_direction(from, to, is_worthwhile, stream);
}

cuda::Result after_copy(cuda::Result result) {
  if (has_undecided_copy) {
    has_undecided_copy = false;
    --undecided_copies;
  }
  return result;
}

cuda::Result enable_peer(cuda::Result (*real)(cuda::Context, unsigned), cuda::Context peer,
                         unsigned flags) {
  const PeerMode mode = peer_mode();
  cuda::Context current = nullptr;
  if (mode == PeerMode::off || flags != 0 || api.current(&current) != cuda::success)
    return real(peer, flags);
  const PeersLock lock;
  has_seen_pair = true;
  // If the shim has already enabled this direction, the driver would answer "already enabled". The
  // program must see the success that it would have had without the shim.
  if (Link* link = links.find(current, peer)) {
    if (link->access != Access::lazy)
      return cuda::peer_already_enabled;
    link->access = Access::by_program;
    leave_to_program(link->from, link->to);
    return cuda::success;
  }
  const auto from = end_of(current);
  const auto to = end_of(peer);
  if (!from || !to)
    return real(peer, flags);
  leave_to_program(*from, *to);
  if (mode == PeerMode::defer && !links.full() && can_link(*from, *to)) {
    links.add({*from, *to, Access::deferred});
    has_deferred = true;
    decided.clear();
    explain("deferring peer access from device ", from->device, " to ", to->device);
    return cuda::success;
  }
  const cuda::Result result = enable_evicting_lazy(*from, *to, [&] { return real(peer, flags); });
  if (result != cuda::success)
    return result;
  links.add({*from, *to, Access::by_program});
  if (const DevicePair* pair = device_pair_of(*from, *to);
      pair != nullptr && !pair->problem.empty())
    warn_of_failed_proof(*pair, *from, *to);
  return result;
}

cuda::Result disable_peer(cuda::Result (*real)(cuda::Context), cuda::Context peer) {
  cuda::Context current = nullptr;
  if (peer_mode() == PeerMode::off || api.current(&current) != cuda::success)
    return real(peer);
  const PeersLock lock;
  // Undo the shim's own links first, so that the driver answers as it would without the shim.
  const auto from = end_of(current);
  if (const auto to = end_of(peer); from && to) {
    leave_to_program(*from, *to);
    drop_lazy(*from, *to);
  }
  Link* link = links.find(current, peer);
  const bool deferred = link != nullptr && link->access == Access::deferred;
  const cuda::Result result = deferred ? cuda::success : real(peer);
  if (result == cuda::success) {
    if (link != nullptr)
      links.remove(link);
    decided.clear();
  }
  return result;
}

bool knows_contexts() {
  return has_seen_pair;
}

bool is_inside_peers() {
  return holds_peers_lock;
}

void before_end(cuda::Context context) {
  if (context == nullptr || holds_peers_lock || !has_seen_pair)
    return;
  const PeersLock lock;
  mark_ending(context, true);
}

void after_end(cuda::Context context, bool ended) {
  if (ended)
    forget_owners();
  if (context == nullptr || holds_peers_lock || !has_seen_pair)
    return;
  const PeersLock lock;
  if (!ended)
    return mark_ending(context, false);
  links.remove_if([&](const Link& link) {
    return (link.from.context == context && link.from_ending) ||
           (link.to.context == context && link.to_ending);
  });
  forget_proof_buffers(context);
  // The context's peer slots are free again, so a direction that found no slot can get one.
  decided.clear();
}

void forget_context(cuda::Context context) {
  forget_owners();
  if (holds_peers_lock || !has_seen_pair)
    return;
  const PeersLock lock;
  links.remove_if([&](const Link& link) { return link.touches(context); });
  forget_proof_buffers(context);
  decided.clear();
}

void forget_peers_after_fork() {
  peers_mutex.reset_after_fork();
  undecided_copies = 0;
  links.clear();
  decided.clear();
}

} // namespace gpubind
