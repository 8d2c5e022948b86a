#include "common/message.hpp"

#include <cerrno>
#include <climits>
#include <sys/utsname.h>
#include <unistd.h>

namespace gpubind {

void write_message(int rank, std::string_view level, std::string_view text) {
  utsname system{};
  uname(&system);
  std::string_view host = system.nodename;
  // A write to a pipe is atomic up to PIPE_BUF. The shim may be on a small stack, so no more is
  // taken than the line needs.
  const size_t room = std::min<size_t>(PIPE_BUF, host.size() + level.size() + text.size() + 32);
  const std::span buffer(static_cast<char*>(__builtin_alloca(room)), room);
  Writer line(buffer);
  line << "gpubind[" << take_field(host, '.');
  if (rank >= 0)
    line << ":" << rank;
  line << "]: " << level << (level.empty() ? "" : ": ") << text;
  const size_t size = line.text().size();
  std::replace_if(
      buffer.data(), buffer.data() + size,
      [](char c) { return static_cast<unsigned char>(c) < ' ' || c == '\x7f'; }, '?');
  buffer[size] = '\n';
  while (write(STDERR_FILENO, buffer.data(), size + 1) < 0 && errno == EINTR) {
  }
}

} // namespace gpubind
