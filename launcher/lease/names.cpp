#include "lease/names.hpp"

#include <chrono>
#include <cstring>
#include <map>
#include <set>
#include <sys/socket.h>

namespace gpubind {
namespace {

// A ticket is the steady clock's nanoseconds and a process id, in hexadecimal.
constexpr size_t time_digits = 16;
constexpr size_t pid_digits = 8;

Descriptor open_socket(int type) {
  Descriptor handle(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  if (!handle)
    fail("cannot take a GPU lease: ", std::strerror(errno), "; name GPUs with --gpus LIST");
  return handle;
}

// All names but the gate are those of datagram sockets, which can be tested without being taken.
Descriptor claim(std::string_view name) {
  return SocketName(name).bind(SOCK_DGRAM);
}

bool is_claimed(std::string_view name) {
  return static_cast<bool>(SocketName(name).connect(SOCK_DGRAM));
}

std::string holder_name(const std::string& key, JobTag tag) {
  return cat("lease/", key, "/by/", tag);
}

// A key may have slashes of its own, so names are taken apart from the right.
std::string_view take_last(std::string_view& name) {
  const size_t slash = name.rfind('/');
  const std::string_view last = name.substr(slash + 1);
  name = name.substr(0, slash == std::string_view::npos ? 0 : slash);
  return last;
}

time_t time_of(std::string_view ticket) {
  using namespace std::chrono;
  const nanoseconds drawn(parse_number<int64_t>(ticket.substr(0, time_digits), 16).value_or(0));
  return time(nullptr) -
         duration_cast<seconds>(steady_clock::now().time_since_epoch() - drawn).count();
}

class Reader {
public:
  void add(std::string_view name) {
    const std::string_view kind = take_field(name, '/');
    if (kind == "lease")
      add_lease(name);
    else if (kind == "queue")
      add_place(name);
    else if (kind == "job")
      add_job(name);
  }

  std::vector<LeaseEntry> entries() {
    std::vector<LeaseEntry> all;
    for (auto& [id, job] : jobs_) {
      if (!held_[id].empty())
        job.state = std::max(job.state, LeaseState::running);
      const auto& keys = job.holds() ? held_[id] : awaited_[id];
      job.gpus.assign(keys.begin(), keys.end());
      for (const std::string& key : held_[id])
        gates_.erase(key);
      if (!keys.empty() || job.state == LeaseState::stopped)
        all.push_back(std::move(job));
    }
    for (const std::string& key : gates_)
      all.push_back({.count = 1, .gpus = {key}});
    std::ranges::sort(all, {}, [](const LeaseEntry& job) {
      return std::tuple(!job.holds(), job.state == LeaseState::stopped,
                        job.holds() ? "" : job.ticket, job.since, job.gpus);
    });
    return all;
  }

private:
  LeaseEntry& job_of(std::string_view id) {
    LeaseEntry& job = jobs_[std::string(id)];
    job.tag = parse_tag(id);
    return job;
  }

  void add_lease(std::string_view name) {
    const std::string_view last = take_last(name);
    if (last.empty()) {
      gates_.emplace(name);
    } else if (take_last(name) == "by") {
      job_of(last);
      held_[std::string(last)].emplace(name);
    }
  }

  void add_place(std::string_view name) {
    std::string_view tag = take_last(name);
    const std::string_view ticket = take_field(tag, '.');
    const std::string_view id = tag.empty() ? ticket : tag;
    LeaseEntry& job = job_of(id);
    job.ticket = ticket;
    awaited_[std::string(id)].emplace(name);
    if (job.pid == 0) {
      job.state = LeaseState::waiting;
      job.pid = ticket_holder(ticket);
      job.since = time_of(ticket);
    }
  }

  void add_job(std::string_view name) {
    LeaseEntry& job = job_of(take_field(name, '/'));
    job.state = parse_mode<LeaseState>(take_field(name, '/')).value_or(LeaseState::running);
    job.user = parse_number<uid_t>(take_field(name, '/'));
    job.pid = parse_number(take_field(name, '/')).value_or(0);
    job.since = parse_number<uint32_t>(take_field(name, '/')).value_or(0);
    job.count = parse_number<uint16_t>(take_field(name, '/')).value_or(0);
    job.jobs_per_gpu = parse_number(take_field(name, '/')).value_or(1);
  }

  std::map<std::string, LeaseEntry> jobs_;
  std::map<std::string, std::set<std::string>> held_;
  std::map<std::string, std::set<std::string>> awaited_;
  std::set<std::string> gates_;
};

} // namespace

SocketName::SocketName(std::string_view name) {
  address_.sun_family = AF_UNIX;
  size_ = offsetof(sockaddr_un, sun_path) + 1 +
          cat("gpubind/", name).copy(address_.sun_path + 1, sizeof address_.sun_path - 1);
}

Descriptor SocketName::bind(int type) const {
  Descriptor handle = open_socket(type);
  if (::bind(handle.get(), reinterpret_cast<const sockaddr*>(&address_), size_) == 0)
    return handle;
  if (errno != EADDRINUSE)
    fail("cannot take a GPU lease: ", std::strerror(errno), "; name GPUs with --gpus LIST");
  return Descriptor();
}

Descriptor SocketName::connect(int type) const {
  Descriptor handle = open_socket(type);
  if (::connect(handle.get(), reinterpret_cast<const sockaddr*>(&address_), size_) == 0)
    return handle;
  return Descriptor();
}

std::vector<LeaseEntry> read_entries() {
  constexpr std::string_view mark = " @gpubind/";
  const std::string sockets = read_attribute("/proc/net/unix", 64 * mebibyte);
  Reader reader;
  for (const std::string_view line : split(sockets, '\n'))
    if (const size_t at = line.find(mark); at != std::string_view::npos)
      reader.add(line.substr(at + mark.size()));
  return reader.entries();
}

std::string key_of(const GrantedGpu& granted) {
  const Gpu* gpu = granted.gpu;
  return gpu == nullptr || gpu->mig ? granted.name.substr(0, 48)
                                    : cat(gpu->pci.address, "-", gpu->partition);
}

std::string draw_ticket() {
  return to_hex(std::chrono::steady_clock::now().time_since_epoch().count(), time_digits) +
         to_hex(getpid(), pid_digits);
}

pid_t ticket_holder(std::string_view ticket) {
  return parse_number(ticket.substr(std::min(time_digits, ticket.size())), 16).value_or(0);
}

// A job that wants the GPU alone takes the gate and then looks for seats. One that shares takes a
// seat and then looks at the gate. So of two that race, at least one sees the other.
Claims claim_gpu(const std::string& key, const LeaseEntry& job, int load) {
  const auto seat_name = [&](int seat) { return cat("lease/", key, "/seat/", seat); };
  const std::string open_name = cat("lease/", key, "/open/", job.jobs_per_gpu);
  const bool shares = job.jobs_per_gpu > 1;
  Descriptor seat;
  for (int number = 0; shares && !seat && number <= load; ++number)
    seat = claim(seat_name(number));
  if (shares && !seat)
    return {};
  Descriptor gate = SocketName(cat("lease/", key, "/")).bind(SOCK_STREAM);
  if (!gate && !(shares && is_claimed(open_name)))
    return {};
  for (int number = 0; !shares && number < max_jobs_per_gpu; ++number)
    if (is_claimed(seat_name(number)))
      return {};
  Claims claims;
  if (shares && gate)
    claims.push_back(claim(open_name)); // first, so that it is given up before the gate
  claims.push_back(std::move(gate));
  claims.push_back(std::move(seat));
  claims.push_back(claim(holder_name(key, job.tag.value_or(JobTag{}))));
  return claims;
}

Descriptor claim_place(const std::string& key, const LeaseEntry& job) {
  return claim(cat("queue/", key, "/", job.ticket, ".", job.tag.value_or(JobTag{})));
}

Descriptor publish(const LeaseEntry& job) {
  return claim(cat("job/", job.tag.value_or(JobTag{}), "/", word_for(job.state), "/",
                   job.user.value_or(0), "/", job.pid, "/", job.since, "/", job.count, "/",
                   job.jobs_per_gpu));
}

bool is_held_by(const std::string& key, JobTag tag) {
  return is_claimed(holder_name(key, tag));
}

} // namespace gpubind
