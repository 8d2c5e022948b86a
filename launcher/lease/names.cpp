#include "lease/names.hpp"

#include <cstring>
#include <fcntl.h>
#include <map>
#include <set>
#include <sys/socket.h>

namespace gpubind {
namespace {

// A ticket is the steady clock's nanoseconds and a process id, in hexadecimal.
constexpr size_t time_digits = 16;
constexpr size_t pid_digits = 8;
constexpr size_t tag_digits = 12;

// A name has room for 107 bytes, so only the start of the outer tag is used.
std::string inner_mark(std::string_view outer) {
  return outer.empty() ? "" : cat("@", own_tag(outer).substr(0, 6));
}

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

std::string gate_name(const std::string& key) {
  return cat("lease/", key, "/");
}

std::string open_name(const std::string& key, int jobs_per_gpu) {
  return cat("lease/", key, "/open/", jobs_per_gpu);
}

std::string holder_name_of_key(const std::string& key, std::string_view tag) {
  return cat("lease/", key, "/by/", tag);
}

std::string seat_name(const std::string& key, int seat) {
  return cat("lease/", key, "/seat/", seat);
}

std::string name_of(const Descriptor& claim) {
  constexpr size_t skipped = offsetof(sockaddr_un, sun_path) + sizeof "gpubind/";
  sockaddr_un address{};
  socklen_t size = sizeof address;
  getsockname(claim.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return size > skipped ? std::string(reinterpret_cast<char*>(&address) + skipped, size - skipped)
                        : "";
}

// A key may have slashes of its own, so names are taken apart from the right.
std::string_view take_last(std::string_view& name) {
  const size_t slash = name.rfind('/');
  const std::string_view last = name.substr(slash + 1);
  name = name.substr(0, slash == std::string_view::npos ? 0 : slash);
  return last;
}

time_t time_of(std::string_view ticket) {
  const int64_t drawn = parse_number<int64_t>(ticket.substr(0, time_digits), 16).value_or(0);
  return time(nullptr) - (now() - drawn) / second;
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
    job.tag = id.size() == tag_digits ? id : "";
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
    if (!job.user) {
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
    if (!name.empty() && parse_number<uint64_t>(take_field(name, '/')) != own_namespace_)
      job.pid = 0;
  }

  std::map<std::string, LeaseEntry> jobs_;
  std::map<std::string, std::set<std::string>> held_;
  std::map<std::string, std::set<std::string>> awaited_;
  std::set<std::string> gates_;
  uint64_t own_namespace_ = pid_namespace(); // process ids mean something only within one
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

bool SocketName::exists() const {
  static const Descriptor probe = open_socket(SOCK_DGRAM);
  return ::connect(probe.get(), reinterpret_cast<const sockaddr*>(&address_), size_) == 0;
}

void for_each_name(std::string_view prefix, const std::function<void(std::string_view)>& visit) {
  const std::string mark = cat(" @gpubind/", prefix);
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

std::vector<LeaseEntry> read_entries() {
  Reader reader;
  for_each_name("", [&](std::string_view name) { reader.add(name); });
  return reader.entries();
}

std::string inner_tags(std::string_view outer, std::string_view tag) {
  return cat(outer, outer.empty() ? "" : ".", tag);
}

std::string_view outer_tags(std::string_view tags) {
  return contains(tags, ".") ? tags.substr(0, tags.rfind('.')) : "";
}

std::string_view own_tag(std::string_view tags) {
  return tags.substr(tags.rfind('.') + 1);
}

std::string key_of(const GrantedGpu& granted, std::string_view outer) {
  const Gpu* gpu = granted.gpu;
  const std::string key = gpu == nullptr || gpu->mig ? granted.name.substr(0, 48)
                                                     : cat(gpu->pci.address, "-", gpu->partition);
  return key + inner_mark(outer);
}

std::string holder_name(const GrantedGpu& granted, std::string_view tags) {
  return holder_name_of_key(key_of(granted, outer_tags(tags)), own_tag(tags));
}

bool has_inner_leases(std::string_view tag) {
  bool found = false;
  for_each_name("", [&, mark = inner_mark(tag) + "/"](std::string_view name) {
    found = found || contains(name, mark);
  });
  return found;
}

std::string new_tag() {
  return to_hex(fingerprint(draw_ticket()), 16).substr(0, tag_digits);
}

std::string draw_ticket(int64_t time) {
  return to_hex(time, time_digits) + to_hex(getpid(), pid_digits);
}

pid_t ticket_holder(std::string_view ticket) {
  return parse_number(ticket.substr(std::min(time_digits, ticket.size())), 16).value_or(0);
}

// A job that wants the GPU alone takes the gate and then looks for seats. One that shares takes a
// seat and then looks at the gate. So of two that race, at least one sees the other.
Claims claim_gpu(const std::string& key, const LeaseEntry& job, int load) {
  const std::string open = open_name(key, job.jobs_per_gpu);
  const bool shares = job.jobs_per_gpu > 1;
  Claims claims;
  for (int seat = 0; shares && claims.empty() && seat <= load; ++seat)
    if (Descriptor taken = claim(seat_name(key, seat))) {
      claims.push_back(claim(cat(seat_name(key, seat), "/of/", job.jobs_per_gpu)));
      claims.push_back(std::move(taken));
    }
  if (shares && claims.empty())
    return {};
  Descriptor gate = SocketName(gate_name(key)).bind(SOCK_STREAM);
  if (!gate && !(shares && is_claimed(open)))
    return {};
  for (int seat = 0; !shares && seat < max_jobs_per_gpu; ++seat)
    if (is_claimed(seat_name(key, seat)))
      return {};
  if (shares && gate)
    claims.push_back(claim(open)); // first, so that it is given up before the gate
  claims.push_back(std::move(gate));
  claims.push_back(claim(holder_name_of_key(key, job.tag)));
  std::erase_if(claims, [](const Descriptor& one) { return !one; });
  return claims;
}

Claims take_over(const Claims& earlier, const std::string& key, const LeaseEntry& job) {
  Claims claims;
  int jobs_per_gpu = 1;
  for (const Descriptor& held : earlier) {
    const std::string name = name_of(held);
    if (!name.starts_with(gate_name(key)) || contains(name, "/by/"))
      continue;
    if (contains(name, "/of/"))
      jobs_per_gpu = parse_number(base_name(name)).value_or(0);
    claims.emplace_back(fcntl(held.get(), F_DUPFD_CLOEXEC, 0));
  }
  if (claims.empty() || (jobs_per_gpu != job.jobs_per_gpu && jobs_per_gpu != 1))
    return {};
  if (jobs_per_gpu != job.jobs_per_gpu) { // it has had the GPU alone, and now lets others in
    claims.push_back(claim(cat(seat_name(key, 0), "/of/", job.jobs_per_gpu)));
    claims.push_back(claim(seat_name(key, 0)));
    if (!claims.back())
      return {};
    claims.insert(claims.begin(), claim(open_name(key, job.jobs_per_gpu)));
  }
  claims.push_back(claim(holder_name_of_key(key, job.tag)));
  return claims;
}

int load_of(const std::string& key, int jobs_per_gpu) {
  // The gate can be tested only by taking it for a moment. A job that it turns away tries again.
  const bool gated = !SocketName(gate_name(key)).bind(SOCK_STREAM);
  if (gated && !is_claimed(open_name(key, jobs_per_gpu)))
    return jobs_per_gpu;
  int load = 0;
  for (int seat = 0; seat < max_jobs_per_gpu; ++seat)
    if (is_claimed(seat_name(key, seat)))
      load +=
          gated || is_claimed(cat(seat_name(key, seat), "/of/", jobs_per_gpu)) ? 1 : jobs_per_gpu;
  return std::min(load, jobs_per_gpu);
}

Descriptor claim_place(const std::string& key, const LeaseEntry& job) {
  return claim(cat("queue/", key, "/", job.ticket, ".", job.tag));
}

Descriptor publish(const LeaseEntry& job) {
  return claim(cat("job/", job.tag, "/", word_for(job.state), "/", job.user.value_or(0), "/",
                   job.pid, "/", job.since, "/", job.count, "/", job.jobs_per_gpu, "/",
                   pid_namespace()));
}

bool is_held_by(const std::string& key, std::string_view tag) {
  return is_claimed(holder_name_of_key(key, tag));
}

bool is_claimed(std::string_view name) {
  return SocketName(name).exists();
}

} // namespace gpubind
