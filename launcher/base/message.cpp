#include "base/message.hpp"

#include <cerrno>
#include <climits>
#include <sys/utsname.h>
#include <unistd.h>

namespace gpubind {

void write_message(int rank, std::string_view level, std::string_view text) {
  utsname system{};
  uname(&system);
  std::string_view host = system.nodename;
  std::array<char, PIPE_BUF> buffer{}; // a write to a pipe is atomic up to this size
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
