#include "common/log.hpp"

#include "common/message.hpp"

#include <ctime>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <unistd.h>
#include <utility>

namespace gpubind {
namespace {

// The well-formed UTF-8 characters of several bytes, as the Unicode standard lists them. The first
// row leaves out U+0080 to U+009F, which are control characters.
struct Utf8Form {
  uint8_t first_min, first_max, second_min, second_max, size;
};
constexpr std::array<Utf8Form, 9> utf8_forms{{
    {0xc2, 0xc2, 0xa0, 0xbf, 2},
    {0xc3, 0xdf, 0x80, 0xbf, 2},
    {0xe0, 0xe0, 0xa0, 0xbf, 3},
    {0xe1, 0xec, 0x80, 0xbf, 3},
    {0xed, 0xed, 0x80, 0x9f, 3},
    {0xee, 0xef, 0x80, 0xbf, 3},
    {0xf0, 0xf0, 0x90, 0xbf, 4},
    {0xf1, 0xf3, 0x80, 0xbf, 4},
    {0xf4, 0xf4, 0x80, 0x8f, 4},
}};

// Returns the size in bytes of the character that `text` starts with. Returns 0 if that is a
// control character or is not UTF-8.
//
// A program's file name may hold any bytes, but a JSON reader refuses a line that is not UTF-8. The
// shim cannot have libc check this: iconv allocates, and mblen depends on the program's locale.
size_t character_size(std::string_view text) {
  const auto byte_in = [&](size_t at, uint8_t min, uint8_t max) {
    return at < text.size() && static_cast<uint8_t>(text[at]) >= min &&
           static_cast<uint8_t>(text[at]) <= max;
  };
  for (const Utf8Form& form : utf8_forms)
    if (byte_in(0, form.first_min, form.first_max) &&
        byte_in(1, form.second_min, form.second_max) && (form.size < 3 || byte_in(2, 0x80, 0xbf)) &&
        (form.size < 4 || byte_in(3, 0x80, 0xbf)))
      return form.size;
  return byte_in(0, ' ', '~') ? 1 : 0;
}

// Writes `text` as a JSON string, with a question mark for each byte that cannot be shown.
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

// Writes a list such as `a,b` as a JSON array of strings.
void write_list(Writer& out, std::string_view list) {
  out << "[";
  while (!list.empty()) {
    write_string(out, take_field(list, ','));
    out << (list.empty() ? "" : ",");
  }
  out << "]";
}

// Writes a share as a decimal fraction, such as `0.250`.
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

// We do not call syslog(3). It would block the job if the daemon is stuck, and it keeps a
// connection open, which the program may be using with settings of its own.
void send_to_system_log(std::string_view line) {
  const int handle = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (handle < 0)
    return;
  const sockaddr_un address{AF_UNIX, "/dev/log"};
  // The daemon's queue may hold only ten lines, so wait a little when many ranks write at once.
  const timeval timeout{0, 20'000};
  setsockopt(handle, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
  sendto(handle, line.data(), line.size(), MSG_NOSIGNAL,
         reinterpret_cast<const sockaddr*>(&address), sizeof address);
  close(handle);
}

} // namespace

void write_log(const Record& record, const LogEvent& event, std::span<char> buffer) {
  if (record.log == system_log) {
    Writer line(buffer);
    // In syslog's protocol, <14> stands for the facility `user` and the level `info`.
    write_json(line << "<14>gpubind[" << event.pid << "]: ", record, event);
    return send_to_system_log(line.text());
  }
  Writer(buffer) << record.log; // `open` needs a NUL after the path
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
