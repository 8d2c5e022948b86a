#include "cuda/peers.hpp"

#include "cuda/driver.hpp"
#include "process/lock.hpp"
#include "process/state.hpp"

#include <utility>

namespace gpubind {
namespace {

using driver::api;

// The pairs whose copies need nothing more from the shim, as fingerprints. Readers take no lock.
// A wrong answer either way costs time only: the driver copies correctly with or without access.
class SettledPairs {
public:
  [[nodiscard]] bool has(cuda::Context a, cuda::Context b) const {
    const uint64_t key = key_of(a, b);
    return slots_[slot_for(key)].load(std::memory_order_relaxed) == key;
  }
  void add(cuda::Context a, cuda::Context b) {
    const uint64_t key = key_of(a, b);
    slots_[slot_for(key)].store(key, std::memory_order_relaxed);
    in_use_ = true;
  }
  void clear() {
    if (std::exchange(in_use_, false))
      for (auto& slot : slots_)
        slot.store(0, std::memory_order_relaxed);
  }

private:
  static constexpr int index_bits = 12;
  static constexpr size_t probes = 16;

  static uint64_t key_of(cuda::Context a, cuda::Context b) {
    const auto x = reinterpret_cast<uintptr_t>(a);
    const auto y = reinterpret_cast<uintptr_t>(b);
    return (std::min(x, y) * 0x9e3779b97f4a7c15U + std::max(x, y) * 0xc2b2ae3d27d4eb4fU) | 1;
  }

  [[nodiscard]] size_t slot_for(uint64_t key) const {
    size_t slot = key >> (64 - index_bits);
    for (const size_t last = slot + probes - 1; slot < last; ++slot)
      if (const uint64_t held = slots_[slot].load(std::memory_order_relaxed);
          held == key || held == 0)
        break;
    return slot;
  }

  std::array<std::atomic<uint64_t>, (size_t{1} << index_bits) + probes> slots_{};
  bool in_use_ = false;
};

enum class Access { lazy, by_program, deferred };

struct End {
  cuda::Context context;
  cuda::Device device;
};

struct Link {
  End from, to;
  Access access;
};

// The pairs that are not off. Past its capacity, no more are made lazy or deferred.
class Links {
public:
  [[nodiscard]] std::span<Link> all() { return {links_.data(), count_}; }
  [[nodiscard]] bool full() const { return count_ == links_.size(); }
  Link* find(cuda::Context from, cuda::Context to) {
    for (Link& link : all())
      if (link.from.context == from && link.to.context == to)
        return &link;
    return nullptr;
  }
  void add(const Link& link) {
    if (!full())
      links_[count_++] = link;
  }
  void remove(Link* link) { *link = links_[--count_]; }
  void clear() { count_ = 0; }

private:
  std::array<Link, 4096> links_{};
  size_t count_ = 0;
};

constinit Mutex mutex; // over `links` and the writers of `settled`
constinit Links links;
constinit SettledPairs settled;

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

template <class Work>
cuda::Result in_context(cuda::Context context, Work work) {
  if (const cuda::Result error = api.push(context))
    return error;
  const cuda::Result result = work();
  api.pop(&context);
  return result;
}

std::optional<End> end_of(cuda::Context context) {
  End end{context, 0};
  if (context == nullptr ||
      in_context(context, [&] { return api.current_device(&end.device); }) != cuda::success)
    return std::nullopt;
  return end;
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
        return link.access == Access::lazy &&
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

void open_direction(const End& from, const End& to) {
  const auto enable = [&] {
    return in_context(from.context, [&] { return api.enable_peer(to.context, 0); });
  };
  const Link* link = links.find(from.context, to.context);
  const bool deferred = link != nullptr && link->access == Access::deferred;
  if (!deferred && (link != nullptr || links.full() || !can_link(from, to)))
    return;
  const cuda::Result result = deferred ? enable_with_room(from, to, enable) : enable();
  if (result != cuda::success)
    return explain("no peer access from device ", from.device, " to ", to.device, " (error ",
                   result, ")");
  if (deferred)
    links.find(from.context, to.context)->access = Access::by_program;
  else
    links.add({from, to, Access::lazy});
  explain("enabled peer access from device ", from.device, " to ", to.device, " for a copy");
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
    const auto second = end_of(b);
    if (!first || !second)
      return;
    // Another thread's capture must not be invalidated by these calls.
    int capture_mode = cuda::capture_mode_relaxed;
    api.exchange_capture_mode(&capture_mode);
    // Both ways, since the documentation leaves open which one the driver's copy needs.
    open_direction(*first, *second);
    open_direction(*second, *first);
    api.exchange_capture_mode(&capture_mode);
  }
  settled.add(a, b);
}

void forget(cuda::Context context) {
  if (context == nullptr || inside)
    return;
  const Section section;
  for (size_t i = links.all().size(); i-- > 0;)
    if (Link& link = links.all()[i]; link.from.context == context || link.to.context == context)
      links.remove(&link);
  settled.clear(); // the address may be used again, and slots have come free
}

bool primary_is_active(cuda::Device device) {
  unsigned flags = 0;
  int active = 0;
  return api.primary_state(device, &flags, &active) == cuda::success && active != 0;
}

// cudart can come by a primary context through private calls, so the driver is asked.
cuda::Context active_primary(cuda::Device device) {
  cuda::Context context = nullptr;
  if (const Lock lock(mutex); links.all().empty())
    return nullptr;
  if (primary_is_active(device) && api.retain_primary(&context, device) == cuda::success)
    api.release_primary(device);
  return context;
}

} // namespace

void prepare_pair(cuda::Context a, cuda::Context b, cuda::Stream stream) {
  if (a != b && a != nullptr && b != nullptr && !settled.has(a, b))
    settle(a, b, stream);
}

cuda::Result enable_peer(cuda::Result (*real)(cuda::Context, unsigned), cuda::Context peer,
                         unsigned flags) {
  const PeerMode mode = peer_mode();
  cuda::Context current = nullptr;
  if (mode == PeerMode::off || flags != 0 || api.current(&current) != cuda::success)
    return real(peer, flags);
  const Section section;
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
  if (result == cuda::success)
    links.add({*from, *to, Access::by_program});
  return result;
}

cuda::Result disable_peer(cuda::Result (*real)(cuda::Context), cuda::Context peer) {
  cuda::Context current = nullptr;
  if (peer_mode() == PeerMode::off || api.current(&current) != cuda::success)
    return real(peer);
  const Section section;
  Link* link = links.find(current, peer);
  if (link != nullptr && link->access == Access::lazy)
    return cuda::peer_not_enabled;
  const bool deferred = link != nullptr && link->access == Access::deferred;
  const cuda::Result result = deferred ? cuda::success : real(peer);
  if (result == cuda::success) {
    if (link != nullptr)
      links.remove(link);
    settled.clear();
  }
  return result;
}

cuda::Result destroy_context(cuda::Result (*real)(cuda::Context), cuda::Context context) {
  const cuda::Result result = real(context);
  if (result == cuda::success)
    forget(context);
  return result;
}

cuda::Result release_primary(cuda::Result (*real)(cuda::Device), cuda::Device device) {
  cuda::Context context = active_primary(device);
  const cuda::Result result = real(device);
  if (context != nullptr && !primary_is_active(device))
    forget(context);
  return result;
}

cuda::Result reset_primary(cuda::Result (*real)(cuda::Device), cuda::Device device) {
  cuda::Context context = active_primary(device);
  const cuda::Result result = real(device);
  if (result == cuda::success)
    forget(context);
  return result;
}

void forget_peers_after_fork() {
  mutex.reset_after_fork();
  links.clear();
  settled.clear();
}

} // namespace gpubind
