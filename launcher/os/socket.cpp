#include "os/socket.hpp"

#include "planner/error.hpp"

#include <array>
#include <cerrno>
#include <cstring>
#include <sys/mman.h>
#include <sys/resource.h>

namespace gpubind {
namespace {

constexpr size_t max_descriptors = 253;
constexpr size_t max_text = size_t{8} * 1024;

// Room for the descriptors that are attached to one message.
struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(max_descriptors * sizeof(int))> bytes{};
};

} // namespace

std::pair<Descriptor, Descriptor> socket_pair(int type) {
  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data());
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

bool send_message(int socket, std::string_view text, const std::vector<int>& descriptors) {
  iovec part{const_cast<char*>(text.data()), text.size()};
  ControlBuffer control;
  msghdr header{};
  header.msg_iov = &part;
  header.msg_iovlen = 1;
  if (const size_t size = std::min(descriptors.size(), max_descriptors) * sizeof(int); size > 0) {
    header.msg_control = &control;
    header.msg_controllen = CMSG_SPACE(size);
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_len = CMSG_LEN(size);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), descriptors.data(), size);
  }
  return sendmsg(socket, &header, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

Message receive_message(int socket, int flags) {
  std::array<char, max_text> text;
  iovec part{text.data(), text.size()};
  ControlBuffer control;
  msghdr header{};
  header.msg_iov = &part;
  header.msg_iovlen = 1;
  header.msg_control = &control;
  header.msg_controllen = sizeof control;
  ssize_t size = recvmsg(socket, &header, flags | MSG_CMSG_CLOEXEC);
  // If the other end was closed with messages still unread, Linux reports ECONNRESET once. It does
  // so before it delivers what that end had sent, so we read again.
  if (size < 0 && errno == ECONNRESET)
    size = recvmsg(socket, &header, flags | MSG_CMSG_CLOEXEC);
  if (size < 0)
    return {"", {}, errno};
  Message message{{text.data(), static_cast<size_t>(size)}};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&header);
      rights != nullptr && rights->cmsg_type == SCM_RIGHTS)
    for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(rights) + at, sizeof number);
      message.descriptors.emplace_back(number);
    }
  return message;
}

ucred peer_of(int socket) {
  ucred peer{0, static_cast<uid_t>(-1), 0};
  socklen_t size = sizeof peer;
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

Descriptor memory_file(std::string_view text) {
  // `ulimit -f` also applies to a file in memory, and writing past it would raise SIGXFSZ.
  if (rlimit size{}; getrlimit(RLIMIT_FSIZE, &size) == 0 && text.size() > size.rlim_cur)
    fail("the limit on the size of files is under ", text.size(), " bytes; raise `ulimit -f`");
  Descriptor file(memfd_create("gpubind", MFD_CLOEXEC));
  write_all(file.get(), text);
  return file;
}

std::string read_memory_file(const Descriptor& file) {
  lseek(file.get(), 0, SEEK_SET);
  return read_all(file.get(), 1024 * mebibyte).value_or("");
}

} // namespace gpubind
