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

// What is known of direct copies between two devices. It outlives their contexts.
struct Route {
  enum class Verdict : char { unknown, proved, refused } verdict;
  bool declined;   // the program has disabled the pair, and that word is final
  unsigned copies; // that have waited for a verdict
  std::string_view problem;
};

constexpr int max_devices = 64;

constinit Mutex mutex; // over `links`, `routes`, the proofs and the writers of `settled`
constinit std::array<std::array<Route, max_devices>, max_devices> routes{};
constinit Links links;
constinit SettledPairs settled;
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

// Both ways, since the documentation leaves open which one the driver's copy needs.
bool add_lazy(const End& a, const End& b) {
  bool added = false;
  for (const auto& [from, to] : {std::pair(a, b), std::pair(b, a)})
    if (can_add(from, to) && enable_direction(from, to) == cuda::success) {
      links.add({from, to, Access::lazy});
      added = true;
    }
  return added;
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

bool is_programs(const End& a, const End& b) {
  const auto has = [](const Link* link) {
    return link != nullptr && link->access == Access::by_program;
  };
  return has(links.find(a.context, b.context)) || has(links.find(b.context, a.context));
}

void warn_of(const Route& route, const End& a, const End& b) {
  static constinit std::array<bool, 2> warned{};
  if (const bool own = is_programs(a, b); !std::exchange(warned[own ? 1 : 0], true))
    say("warning", "a test copy between GPUs ", driver::BusId(a.device).text(), " and ",
        driver::BusId(b.device).text(), " ", route.problem,
        own ? ", and the program has enabled peer access between them, so its own bytes may be "
              "wrong"
            : ", so their copies go through the host",
        "; check the IOMMU and ACS with `gpubind doctor`");
}

// Returns false if the pair cannot be proved now. It is tried again at ever longer intervals.
bool prove(Route& route, const End& a, const End& b) {
  if (route.copies == 0 && risks_hang(a.device, b.device)) {
    route.verdict = Route::Verdict::refused;
    explain("the shim leaves devices ", a.device, " and ", b.device,
            " alone: their copies cross PCIe behind a translating IOMMU");
    return true;
  }
  if (!std::has_single_bit(++route.copies) || unsettled_copies > (is_unsettled ? 1 : 0) ||
      !prepare_proof(a, b))
    return false;
  if ((route.declined || !add_lazy(a, b)) && !is_programs(a, b))
    return true;
  route.problem = finish_proof(a, b);
  route.verdict = route.problem.empty() ? Route::Verdict::proved : Route::Verdict::refused;
  if (!route.problem.empty())
    drop_lazy(a, b);
  return true;
}

bool open_pair(const End& a, const End& b) {
  keep_promise(a, b);
  keep_promise(b, a);
  Route* route = route_of(a, b);
  const bool may_add = route != nullptr && !route->declined && (can_add(a, b) || can_add(b, a));
  if (route == nullptr || !(may_add || is_programs(a, b)))
    return true;
  // For the program's own pair, a proof can only warn, so it is not worth a second try.
  if (route->verdict == Route::Verdict::unknown) {
    if (!prove(*route, a, b))
      return !may_add;
  } else if (route->verdict == Route::Verdict::proved && may_add) {
    add_lazy(a, b);
  }
  if (!route->problem.empty())
    warn_of(*route, a, b);
  return true;
}

void decline(cuda::Context a, cuda::Context b) {
  const auto from = end_of(a);
  const auto to = end_of(b);
  if (Route* route = from && to ? route_of(*from, *to) : nullptr) {
    route->declined = true;
    drop_lazy(*from, *to);
  }
}

__attribute__((noinline)) void settle(cuda::Context a, cuda::Context b, cuda::Stream stream) {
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
    const auto first = end_of(a);
    const auto other = end_of(b);
    if (!first || !other)
      return;
    in_use = true;
    // A capture on any other stream must not be invalidated by these calls.
    int capture_mode = cuda::capture_mode_relaxed;
    api.exchange_capture_mode(&capture_mode);
    const bool done = open_pair(*first, *other);
    api.exchange_capture_mode(&capture_mode);
    if (!done && !std::exchange(is_unsettled, true))
      ++unsettled_copies;
    if (!done)
      return;
  }
  settled.add(a, b);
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

void prepare_pair(cuda::Context a, cuda::Context b, cuda::Stream stream) {
  if (a != b && a != nullptr && b != nullptr && !settled.has(a, b))
    settle(a, b, stream);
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
    return cuda::success;
  }
  const auto from = end_of(current);
  const auto to = end_of(peer);
  if (!from || !to)
    return real(peer, flags);
  if (mode == PeerMode::defer && !links.full() && can_link(*from, *to)) {
    links.add({*from, *to, Access::deferred});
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
  decline(current, peer);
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
