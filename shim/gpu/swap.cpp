#include "gpu/swap.hpp"

#include "common/kernel.hpp"
#include "common/rank.hpp"

#include <cstring>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace gpubind {
namespace {

constinit int handle = -1;
constinit uint64_t job = 0;
constinit bool visited = false;

struct Name {
  explicit Name(std::string_view pci) {
    Writer text(std::span(address.sun_path).subspan(1));
    text << "gpubind/visitor/" << geteuid() << "/" << job << "/" << pci;
    size = offsetof(sockaddr_un, sun_path) + 1 + text.text().size();
  }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&address); }

  sockaddr_un address{AF_UNIX, {}};
  socklen_t size;
};

// Sending to the name shows that it is held. In a swap, the other rank learns of this one from the
// sender's name, even if this one has ended by the time that it looks.
bool is_held(const Name& name) {
  if (sendto(handle, "", 0, MSG_DONTWAIT, name.get(), name.size) == 0)
    return true;
  Name sender("");
  for (sender.size = sizeof sender.address;
       recvfrom(handle, nullptr, 0, MSG_DONTWAIT, sender.get(), &sender.size) == 0;
       sender.size = sizeof sender.address)
    if (sender.size == name.size && std::memcmp(sender.get(), name.get(), name.size) == 0)
      return true;
  return false;
}

} // namespace

void announce_visit(std::string_view pci) {
  job = find_rank(Variables(environ)).job;
  const Name name(pci);
  handle = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (handle < 0)
    return;
  // It fails if another visitor has said so already.
  [[maybe_unused]] const int failed = bind(handle, name.get(), name.size);
}

bool has_visitor(std::string_view gpus, bool waits) {
  constexpr int64_t patience = 250 * millisecond;
  const Name own(take_field(gpus, ','));
  const int64_t end = waits ? now() + patience : 0;
  for (pollfd told{handle, POLLIN, 0}; !(visited = visited || is_held(own)) && now() < end;)
    poll(&told, 1, 2);
  return visited;
}

} // namespace gpubind
