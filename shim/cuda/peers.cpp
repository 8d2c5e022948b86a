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

// A direction is enabled once this many bytes have been copied that way.
constexpr uint64_t worthwhile_bytes = uint64_t{1} << 20;

// What is known of direct copies between two devices. It outlives their contexts.
struct Route {
  std::array<bool, 2> proved; // from the lower device to the higher, and back
  bool refused;               // the link is not safe, so the shim enables neither direction
  bool left_to_program;       // the program has enabled or disabled one direction itself
  unsigned copies;            // that have waited for a test copy
  std::string_view problem;   // what went wrong with the test copy
};

constexpr int max_devices = 64;

constinit Mutex mutex; // over `links`, `routes`, the proofs and the writers of `settled`
constinit std::array<std::array<Route, max_devices>, max_devices> routes{};
constinit Links links;
constinit PairCounts settled; // not 0: copies in this direction need nothing more from the shim
constinit PairCounts bytes_copied;
constinit std::atomic<bool> has_deferred;
constinit std::atomic<bool> in_use;

// Threads that are on their way to the driver with a copy whose pair has no verdict. A proof must
// not enable the pair under them.
constinit std::atomic<int> unsettled_copies;
__attribute__((tls_model("initial-exec"))) thread_local bool is_unsettled = false;

// Another interposer may stand between a hook and the driver, and call the driver through a
// pointer that it got from the shim.
__attribute__((tls_model("initial-exec"))) thread_local bool inside = false;

class Section {
public:
  Section() : lock_(mutex) { inside = true; }
  Section(const Section&) = delete;
  Section& operator=(const Section&) = delete;
  ~Section() { inside = false; }

private:
  Lock lock_;
};

PeerMode peer_mode() {
  const bool running = api.current.address.load() != nullptr;
  return running && !inside ? current_record().peer : PeerMode::off;
}

bool can_link(const End& from, const End& to) {
  int can = 0;
  return from.device != to.device &&
         api.can_access_peer(&can, from.device, to.device) == cuda::success && can != 0;
}

void evict(Link* link) {
  explain("evicting the lazy peer access from device ", link->from.device, " to ", link->to.device);
  in_context(link->from.context, [&] { return api.disable_peer(link->to.context); });
  links.remove(link);
  settled.clear();
}

// The program's need for a slot comes before ours: lazy pairs on either device go until it fits.
template <class Enable>
cuda::Result enable_with_room(End from, End to, Enable enable) {
  cuda::Result result = enable();
  for (const cuda::Device crowded : {from.device, to.device})
    while (result == cuda::too_many_peers) {
      const auto victim = std::ranges::find_if(links.all(), [&](const Link& link) {
        return link.access == Access::lazy && !link.from_ending && !link.to_ending &&
               (link.from.device == crowded || link.to.device == crowded);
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

// The program asked for these, so they wait for no proof.
void keep_promise(const End& from, const End& to) {
  const Link* link = links.find(from.context, to.context);
  if (link != nullptr && link->access == Access::deferred &&
      enable_with_room(from, to, [&] { return enable_direction(from, to); }) == cuda::success)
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

void drop_lazy(const End& a, const End& b) {
  for (const auto& [from, to] : {std::pair(a, b), std::pair(b, a)})
    if (Link* link = links.find(from.context, to.context);
        link != nullptr && link->access == Access::lazy)
      evict(link);
}

Route* route_of(const End& a, const End& b) {
  const auto [low, high] = std::minmax(a.device, b.device);
  return low >= 0 && high < max_devices ? &routes[low][high] : nullptr;
}

void warn_of(const Route& route, const End& a, const End& b) {
  static constinit std::array<bool, 2> warned{};
  if (!std::exchange(warned[route.left_to_program ? 1 : 0], true))
    say("warning", "a test copy between GPUs ", driver::BusId(a.device).text(), " and ",
        driver::BusId(b.device).text(), " ", route.problem,
        route.left_to_program
            ? ", and the program has enabled peer access between them, so its own bytes may be "
              "wrong"
            : ", so their copies go through the host",
        "; check the IOMMU and ACS with `gpubind doctor`");
}

// Whether even a test copy could hang. The program's next synchronize would then hang with it.
bool is_unsafe(PeerMode mode, const End& a, const End& b) {
  const bool behind_iommu = risks_hang(a.device, b.device);
  if (!behind_iommu && (mode == PeerMode::lazy || !may_hide_iommu(a.device, b.device)))
    return false;
  explain("copies between devices ", a.device, " and ", b.device, " stay staged: they cross PCIe ",
          behind_iommu ? "behind a translating IOMMU"
                       : "in a virtual machine; if `gpubind doctor` passes, give --peer lazy");
  return true;
}

// Enables the direction if that is safe. Returns false if the GPUs are too busy for the test copy
// now. It is then tried again at ever longer intervals.
bool open_direction(PeerMode mode, const End& from, const End& to) {
  Route* route = route_of(from, to);
  if (route == nullptr || route->refused || !can_add(from, to))
    return true;
  bool& proved = route->proved[from.device < to.device ? 0 : 1];
  if (proved) {
    add_lazy(from, to);
    return true;
  }
  route->refused = route->copies == 0 && is_unsafe(mode, from, to);
  if (route->refused)
    return true;
  if (!std::has_single_bit(++route->copies) || unsettled_copies > (is_unsettled ? 1 : 0) ||
      !prepare_proof(from, to))
    return false;
  route->copies = 0;
  if (!add_lazy(from, to))
    return true;
  route->problem = finish_proof(from, to);
  proved = route->problem.empty();
  route->refused = !proved;
  if (route->refused) {
    drop_lazy(from, to);
    warn_of(*route, from, to);
  }
  return true;
}

// The program has shown that it looks after this pair itself.
void leave_to_program(const End& a, const End& b) {
  if (Route* route = route_of(a, b))
    route->left_to_program = true;
}

__attribute__((noinline)) void settle(cuda::Context source, cuda::Context target,
                                      bool is_worthwhile, cuda::Stream stream) {
  const PeerMode mode = peer_mode();
  // A graph is being recorded, and nothing is copied yet. An error here means the same.
  int capturing = 0;
  if (mode != PeerMode::off) {
    const cuda::Result result = api.capture_status(stream, &capturing);
    if (capturing != 0 || (result != cuda::success && result != cuda::not_found))
      return;
  } else if (inside || known_record() == nullptr) {
    return;
  }
  const Section section;
  if (mode != PeerMode::off) {
    const auto from = end_of(source);
    const auto to = end_of(target);
    if (!from || !to)
      return;
    in_use = true;
    // A capture on any other stream must not be invalidated by these calls.
    int capture_mode = cuda::capture_mode_relaxed;
    api.exchange_capture_mode(&capture_mode);
    keep_promise(*from, *to);
    keep_promise(*to, *from);
    const Route* route = route_of(*from, *to);
    const bool done = (route != nullptr && route->left_to_program) ||
                      (is_worthwhile && open_direction(mode, *from, *to));
    api.exchange_capture_mode(&capture_mode);
    if (!done && is_worthwhile && !std::exchange(is_unsettled, true))
      ++unsettled_copies;
    if (!done)
      return;
  }
  settled.add(source, target, 1);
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
  if (from == to || from == nullptr || to == nullptr || settled.of(from, to) != 0)
    return;
  // What the program has asked for under `defer` is enabled at the first copy, however small.
  const bool is_worthwhile = bytes_copied.add(from, to, size) >= worthwhile_bytes;
  if (is_worthwhile || has_deferred)
    settle(from, to, is_worthwhile, stream);
}

cuda::Result after_copy(cuda::Result result) {
  if (is_unsettled) {
    is_unsettled = false;
    --unsettled_copies;
  }
  return result;
}

cuda::Result enable_peer(cuda::Result (*real)(cuda::Context, unsigned), cuda::Context peer,
                         unsigned flags) {
  const PeerMode mode = peer_mode();
  cuda::Context current = nullptr;
  if (mode == PeerMode::off || flags != 0 || api.current(&current) != cuda::success)
    return real(peer, flags);
  const Section section;
  in_use = true;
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
    settled.clear();
    explain("deferring peer access from device ", from->device, " to ", to->device);
    return cuda::success;
  }
  const cuda::Result result = enable_with_room(*from, *to, [&] { return real(peer, flags); });
  if (result != cuda::success)
    return result;
  links.add({*from, *to, Access::by_program});
  if (const Route* route = route_of(*from, *to); route != nullptr && !route->problem.empty())
    warn_of(*route, *from, *to);
  return result;
}

cuda::Result disable_peer(cuda::Result (*real)(cuda::Context), cuda::Context peer) {
  cuda::Context current = nullptr;
  if (peer_mode() == PeerMode::off || api.current(&current) != cuda::success)
    return real(peer);
  const Section section;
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
    settled.clear();
  }
  return result;
}

bool knows_contexts() {
  return in_use;
}

bool is_inside_peers() {
  return inside;
}

void before_end(cuda::Context context) {
  if (context == nullptr || inside || !in_use)
    return;
  const Section section;
  mark_ending(context, true);
}

void after_end(cuda::Context context, bool ended) {
  if (ended)
    forget_owners();
  if (context == nullptr || inside || !in_use)
    return;
  const Section section;
  if (!ended)
    return mark_ending(context, false);
  links.remove_if([&](const Link& link) {
    return (link.from.context == context && link.from_ending) ||
           (link.to.context == context && link.to_ending);
  });
  forget_proof_buffers(context);
  settled.clear(); // slots have come free
}

void forget_context(cuda::Context context) {
  forget_owners();
  if (inside || !in_use)
    return;
  const Section section;
  links.remove_if([&](const Link& link) { return link.touches(context); });
  forget_proof_buffers(context);
  settled.clear();
}

void forget_peers_after_fork() {
  mutex.reset_after_fork();
  unsettled_copies = 0;
  links.clear();
  settled.clear();
}

} // namespace gpubind
