#include "lease/names.hpp"

#include "planner/error.hpp"

#include <cstring>
#include <fcntl.h>

namespace gpubind {
namespace {

// A ticket is the monotonic clock's nanoseconds followed by a process id, both in hexadecimal.
constexpr size_t ticket_time_digits = 16;
constexpr size_t ticket_pid_digits = 8;
constexpr size_t tag_digits = 12;

// Returns what follows each GPU's key inside the lease `outer`. A name has room for only 107 bytes,
// so the outer lease's tag is cut short.
std::string inner_key_suffix(std::string_view outer) {
  return outer.empty() ? "" : cat("@", own_tag(outer).substr(0, 6));
}

[[noreturn]] void fail_for_socket_error() {
  fail("cannot take a GPU lease: ", std::strerror(errno), "; name GPUs with --gpus LIST");
}

Descriptor open_unix_socket(int type) {
  Descriptor handle(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  if (!handle)
    fail_for_socket_error();
  return handle;
}

// `get_address` is getsockname or getpeername.
template <class GetAddress>
std::string read_socket_name(GetAddress get_address, int socket) {
  sockaddr_un address{};
  socklen_t size = sizeof address;
  if (get_address(socket, reinterpret_cast<sockaddr*>(&address), &size) != 0 ||
      address.sun_family != AF_UNIX || address.sun_path[0] != '\0' ||
      size < SocketAddress::name_offset)
    return "";
  const std::string name(address.sun_path + 1, size - SocketAddress::name_offset);
  return name.starts_with(socket_name_prefix) ? name.substr(socket_name_prefix.size()) : "";
}

} // namespace

Descriptor bind_name(std::string_view name, int type) {
  Descriptor handle = open_unix_socket(type);
  if (SocketAddress(name).bind(handle.get()))
    return handle;
  if (errno != EADDRINUSE)
    fail_for_socket_error();
  return Descriptor();
}

Descriptor connect_to_name(std::string_view name, int type) {
  Descriptor handle = open_unix_socket(type);
  if (SocketAddress(name).connect(handle.get()))
    return handle;
  return Descriptor();
}

bool name_exists(std::string_view name) {
  // A datagram socket can be connected again and again, so one socket serves for all the tests.
  static const Descriptor probe = open_unix_socket(marker_socket_type);
  return SocketAddress(name).connect(probe.get());
}

std::string name_of_socket(int socket) {
  return read_socket_name(getsockname, socket);
}

std::string name_of_peer(int socket) {
  return read_socket_name(getpeername, socket);
}

void for_each_name(std::string_view prefix, const std::function<void(std::string_view)>& visit) {
  // Each line ends with the socket's name, where `@` stands for the leading zero byte. The list
  // grows with the queue and every waiting job reads it, so only a block is in memory at a time.
  const std::string mark = cat(" @", socket_name_prefix, prefix);
  const Descriptor list(open("/proc/net/unix", O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t count = 0; (count = read(list.get(), block.data(), block.size())) > 0;) {
    text.append(block.data(), count);
    const size_t whole = text.rfind('\n') + 1;
    for (std::string_view lines(text.data(), whole); !lines.empty();)
      if (const std::string_view line = take_field(lines, '\n'); contains(line, mark))
        visit(line.substr(line.find(mark) + mark.size()));
    text.erase(0, whole);
  }
}

std::string new_tag() {
  return to_hex(fingerprint(new_ticket()), 16).substr(0, tag_digits);
}

std::string join_tags(std::string_view outer, std::string_view tag) {
  return cat(outer, outer.empty() ? "" : ".", tag);
}

std::string_view outer_tags(std::string_view tags) {
  return contains(tags, ".") ? tags.substr(0, tags.rfind('.')) : "";
}

std::string_view own_tag(std::string_view tags) {
  return tags.substr(tags.rfind('.') + 1);
}

std::string gpu_key(const GrantedGpu& granted, std::string_view outer) {
  const Gpu* gpu = granted.gpu;
  if (gpu == nullptr || gpu->mig)
    return granted.name.substr(0, 48) + inner_key_suffix(outer);
  return cat(GpuKey(cat(gpu->pci.address), gpu->partition).text(), inner_key_suffix(outer));
}

std::string holder_name(const GrantedGpu& granted, std::string_view tags) {
  return holder_name_for_key(gpu_key(granted, outer_tags(tags)), own_tag(tags));
}

std::string holder_name_for_key(std::string_view key, std::string_view tag) {
  return cat(gpu_lock_address(key).name(), "by/", tag);
}

bool has_inner_leases(std::string_view tag) {
  bool found = false;
  for_each_name("", [&, suffix = inner_key_suffix(tag) + "/"](std::string_view name) {
    found = found || contains(name, suffix);
  });
  return found;
}

std::string new_ticket(int64_t time) {
  return to_hex(time, ticket_time_digits) + to_hex(getpid(), ticket_pid_digits);
}

pid_t pid_of_ticket(std::string_view ticket) {
  return parse_number(ticket.substr(std::min(ticket_time_digits, ticket.size())), 16).value_or(0);
}

} // namespace gpubind
