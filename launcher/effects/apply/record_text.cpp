#include "effects/apply/record_text.hpp"

#include "base/record.hpp"

namespace gpubind {
namespace {

std::string near_table(const Machine& machine) {
  std::string table;
  const CpuSet* domain = nullptr;
  for (const Gpu& gpu : machine.gpus) {
    if (!gpu.vendor->cuda || gpu.partition > 0)
      continue;
    if (domain != nullptr)
      table += *domain == gpu.pci.near ? "," : cat("=", *domain, "/");
    append(table, gpu.pci.address);
    domain = &gpu.pci.near;
  }
  return domain != nullptr ? cat(table, "=", *domain) : "";
}

// With no known size, the ranks above this one may not exist.
std::string others_gpus(const Job& job, const Plan& plan) {
  std::vector<std::string> taken;
  for (const Placement& other : plan.ranks)
    if (job.rank && other.rank && other.rank != job.rank && (job.size > 0 || other.rank < job.rank))
      for (const GrantedGpu& granted : other.gpus)
        if (granted.gpu != nullptr && std::ranges::count(taken, identify(granted)) == 0)
          taken.push_back(identify(granted));
  return join(taken, ",");
}

template <class Write>
std::string written(Write write) {
  // Static, so that the heap need not grow and only the pages in use are touched.
  static std::array<char, max_record_size> buffer;
  Writer out(buffer);
  write(out);
  if (out.overflowed())
    fail("the placement is too intricate for ", record_variable, ", whose limit is ",
         max_record_size / 1024, " KiB; give the job contiguous CPUs");
  return std::string(out.text());
}

} // namespace

std::string record_text(const Machine& machine, const Job& job, const Request& request,
                        const Plan& plan, const Environment& environment,
                        const Inheritance& inheritance) {
  const Placement& own = plan.own();
  const bool cuda = job.gpus.vendor != nullptr && job.gpus.vendor->cuda;
  const bool located = std::ranges::all_of(own.gpus, &GrantedGpu::gpu);
  const std::string seen = written([&](Writer& out) { write_seen(out, environment.variables()); });
  const std::string gpus = located ? join(own.gpus, ",", identify) : "";
  const auto uuid_of = [](const GrantedGpu& granted) { return granted.gpu->uuid; };
  const bool named = located && std::ranges::count(own.gpus, "", uuid_of) == 0;
  const std::string uuids = named ? join(own.gpus, ",", uuid_of) : "";
  const std::string names = join(own.gpus, ",", &GrantedGpu::name);
  const std::string taken = others_gpus(job, plan);
  const bool hip = job.gpus.vendor != nullptr && job.gpus.vendor->name == "amd";
  const std::string near = near_table(machine);
  const Record record{
      .launcher = job.launcher,
      .rank = job.rank ? static_cast<int>(*job.rank) : -1,
      .size = job.size,
      .seen = seen,
      .pool = plan.follow ? own.cpus : plan.pool,
      .cpus = own.cpus,
      .nodes = own.memory_nodes,
      .memory = plan.memory,
      .drops_memory_policy = inheritance.had_our_policy && plan.memory == MemoryMode::none,
      .gpus = gpus,
      .uuids = uuids,
      .names = names,
      .taken = taken,
      .defaults = inheritance.defaults,
      .view = plan.view,
      .visible = visible_fingerprint(environment.variables()),
      .visible_count = cuda && job.rank ? own.visible_count : 0,
      .hip_count = hip && job.rank ? own.visible_count : 0,
      .home = static_cast<int>(own.home),
      .fold_below =
          job.rank ? std::max({job.size, plan.gpu_count, static_cast<int>(*job.rank) + 1}) : 0,
      .near = near,
      .steer = request.steer,
      .peer = request.peer,
      .render = request.render,
      .follow = plan.follow,
      .follow_memory = request.memory != MemoryMode::none,
      .keeps_cpus = !request.cpus.empty() || !request.map.empty(),
      .strict = request.strict,
      .verbose = request.verbose,
  };
  return written([&](Writer& out) { write_record(out, record); });
}

} // namespace gpubind
