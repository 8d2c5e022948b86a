#include "common/log.hpp"

#include "common/message.hpp"

#include <bit>
#include <ctime>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <unistd.h>
#include <utility>

namespace gpubind {
namespace {

// The size of the UTF-8 character that `text` starts with; 0 if JSON could not hold it.
size_t character_size(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  const size_t size = std::countl_one(first);
  if (size == 0)
    return first >= ' ' && first != 0x7f ? 1 : 0;
  if (size == 1 || size > std::min<size_t>(4, text.size()))
    return 0;
  uint32_t code = first & (0x7fU >> size);
  for (const char next : std::span(text).subspan(1, size - 1))
    code = (next & 0xc0) == 0x80 && code <= 0x10ffff ? code << 6 | (next & 0x3f) : ~0U;
  constexpr std::array<uint32_t, 3> least{0xa0, 0x800, 0x10000};
  return code >= least[size - 2] && code <= 0x10ffff && code >> 11 != 0xd800 >> 11 ? size : 0;
}

void write_string(Writer& out, std::string_view text) {
  out << "\"";
  while (!text.empty()) {
    const size_t size = character_size(text);
    out << (text[0] == '"' || text[0] == '\\' ? "\\" : "")
        << (size > 0 ? std::string_view(text.data(), size) : "?");
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  out << "\"";
}

void write_list(Writer& out, std::string_view list) {
  out << "[";
  while (!list.empty()) {
    write_string(out, take_field(list, ','));
    out << (list.empty() ? "" : ",");
  }
  out << "]";
}

void write_share(Writer& out, Share share) {
  if (share)
    out << *share / 1000 << "." << *share / 100 % 10 << *share / 10 % 10 << *share % 10;
  else
    out << "null";
}

void write_json(Writer& out, const Record& record, const LogEvent& event) {
  const auto key = [&](std::string_view name) -> Writer& { return out << ",\"" << name << "\":"; };
  const auto number = [&](std::string_view name, int value, bool known) {
    known ? key(name) << value : key(name) << "null";
  };
  utsname system{};
  uname(&system);
  std::string_view host = system.nodename;
  write_string(out << "{\"event\":", event.name);
  key("version") << 1;
  timespec clock{};
  clock_gettime(CLOCK_REALTIME, &clock);
  key("time") << clock.tv_sec;
  write_string(key("host"), take_field(host, '.'));
  key("pid") << event.pid;
  write_string(key("job"), record.job);
  write_string(key("step"), record.step);
  write_string(key("user"), record.user);
  write_string(key("program"), event.program);
  write_string(key("mode"), word_for(record.mode));
  number("local_rank", record.rank, record.rank >= 0);
  number("local_size", record.size, record.rank >= 0 && record.size > 0);
  key("gpu_count") << record.gpu_count;
  write_list(key("gpus_used"), event.gpus);
  key("cpus") << "[";
  for (const char* comma = ""; const int cpu : event.cpus)
    out << std::exchange(comma, ",") << cpu;
  out << "]";
  write_share(key("cpu_wait_share"), event.cpu_wait);
  write_share(key("throttled_share"), event.throttled);
  write_share(key("local_page_share"), event.local_pages);
  write_list(key("findings"), event.findings);
  out << "}";
}

// syslog(3) would wait for a stuck daemon, and keep a descriptor that the program may rely on.
void send_to_system_log(std::string_view line) {
  const int handle = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (handle < 0)
    return;
  const sockaddr_un address{AF_UNIX, "/dev/log"};
  const timeval patience{0, 20'000}; // its queue may hold only ten lines
  setsockopt(handle, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  sendto(handle, line.data(), line.size(), MSG_NOSIGNAL,
         reinterpret_cast<const sockaddr*>(&address), sizeof address);
  close(handle);
}

} // namespace

void write_log(const Record& record, const LogEvent& event, std::span<char> buffer) {
  if (record.log == system_log) {
    Writer line(buffer);
    write_json(line << "<14>gpubind[" << event.pid << "]: ", record, event); // user.info
    return send_to_system_log(line.text());
  }
  Writer(buffer) << record.log;
  const int file =
      open(buffer.data(), O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0666);
  if (file < 0)
    return;
  Writer line(buffer);
  write_json(line, record, event);
  write_quietly(file, (line << "\n").text());
  close(file);
}

} // namespace gpubind
