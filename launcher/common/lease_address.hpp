// The addresses of the sockets that GPU leases are made of. The command takes leases with them, and
// the shim checks with them whether a lease still holds. lease/names.hpp lists all the names.
#pragma once

#include "common/chars.hpp"

#include <cstddef>
#include <sys/socket.h>
#include <sys/un.h>

namespace gpubind {

// Every socket name starts with this prefix. The rest of the code leaves it out of the names.
constexpr std::string_view socket_name_prefix = "gpubind/";

// An address in Linux's abstract namespace of Unix sockets. Such an address is a zero byte followed
// by a name of up to 107 bytes, and it has no file.
class SocketAddress {
public:
  // Joins the prefix and the parts into one name.
  template <class... Parts>
  explicit SocketAddress(const Parts&... parts) {
    std::array<char, sizeof address_.sun_path> buffer{};
    Writer name(buffer);
    ((name << socket_name_prefix) << ... << parts);
    std::copy_n(name.c_str(), name.text().size(), address_.sun_path + 1);
    size_ = static_cast<socklen_t>(name_offset + name.text().size());
  }

  // Each returns false, with errno set, if the system call fails.
  [[nodiscard]] bool bind(int socket) const { return ::bind(socket, generic(), size_) == 0; }
  [[nodiscard]] bool connect(int socket) const { return ::connect(socket, generic(), size_) == 0; }

  // Returns the name without its prefix.
  [[nodiscard]] std::string_view name() const {
    return {address_.sun_path + 1 + socket_name_prefix.size(),
            size_ - name_offset - socket_name_prefix.size()};
  }

  // Where the name starts in a `sockaddr_un`.
  static constexpr size_t name_offset = offsetof(sockaddr_un, sun_path) + 1;

private:
  [[nodiscard]] const sockaddr* generic() const {
    return reinterpret_cast<const sockaddr*>(&address_);
  }

  sockaddr_un address_{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size_ = 0;
};

// A GPU's *lock* is the name `gpubind/lease/KEY/`. A GPU is leased while any socket is bound to its
// lock. The users of one node run different versions of gpubind, so the name, the key and the type
// of the socket must never change. The type matters because Linux keeps the names of each type of
// socket apart: a stream socket and a datagram socket can have the same name.
constexpr int gpu_lock_type = SOCK_STREAM;

inline SocketAddress gpu_lock_address(std::string_view key) {
  return SocketAddress("lease/", key, "/");
}

// The key of the GPU at a PCI address, such as `0000:1a:00.0-0`. The last number tells apart the
// partitions of one card, and is 0 for a card that is not divided.
class GpuKey {
public:
  GpuKey(std::string_view pci, int partition) {
    Writer key(buffer_);
    size_ = (key << pci << "-" << partition).text().size();
  }

  [[nodiscard]] std::string_view text() const { return {buffer_.data(), size_}; }

private:
  std::array<char, 48> buffer_{};
  size_t size_ = 0;
};

// All other names that only mark something belong to datagram sockets. Connecting to a datagram
// socket shows whether the name exists, without taking the name and without waking its holder.
constexpr int marker_socket_type = SOCK_DGRAM;

} // namespace gpubind
