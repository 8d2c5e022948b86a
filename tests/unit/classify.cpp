// What a process is, from what is known of it.

#include "launch/classify.hpp"
#include "common/command_line.hpp"
#include "os/child.hpp"
#include "planner/text.hpp"

#include <catch2/catch.hpp>

using namespace gpubind;

namespace {

// `known` lists the traits that hold.
Classification classify_line(std::string_view line, std::string_view known) {
  const std::vector<std::string_view> parts = split(line, ' ');
  const std::vector<std::string> words(parts.begin(), parts.end());
  const std::vector<char*> argv = argv_of(words);
  return classify({.facts = facts_of_command(behind_wrappers(Words(argv).first(words.size())), ""),
                   .by_preload = has_field(known, "preload"),
                   .has_rank = has_field(known, "rank"),
                   .stale_rank = has_field(known, "stale"),
                   .interactive = has_field(known, "interactive"),
                   .from_elsewhere = has_field(known, "moved"),
                   .unbinds = has_field(known, "unbind"),
                   .names_gpus = has_field(known, "gpus"),
                   .leases_gpus = has_field(known, "free"),
                   .has_grant = has_field(known, "grant")});
}

constexpr Classification rank{Role::rank, true};
constexpr Classification program{Role::program};
constexpr Classification bystander{Role::only_preloaded};
constexpr Classification passes_on{Role::whole_job, false, true};
constexpr Classification sees_the_job{Role::whole_job};
constexpr Classification ranked_launcher{Role::whole_job, true};

} // namespace

TEST_CASE("what is known of a process decides what it is") {
  const auto [line, known, expected] = GENERATE(table<const char*, const char*, Classification>({
      {"./a.out", "", program},
      {"./a.out", "rank", rank},
      {"./a.out", "rank,stale", rank},
      {"./a.out", "preload", bystander},
      {"./a.out", "preload,rank", rank},
      {"./run.sh -s deepspeed -n 3", "free", program},
      {"sh -c srun", "gpus", program},
      {"mpirun -n 2 ./a.out", "", passes_on},
      {"mpirun -n 2 ./a.out", "gpus", sees_the_job},
      {"mpirun -n 2 ./a.out", "grant", sees_the_job},
      {"srun ./a.out", "gpus,grant", passes_on},
      {"mpirun -n 2 ./a.out", "rank", ranked_launcher},
      {"mpirun -n 2 ./a.out", "rank,stale", passes_on},
      {"mpirun -n 2 ./a.out", "preload,rank,stale", bystander},
      {"torchrun train.py", "", passes_on},
      {"torchrun train.py", "gpus", sees_the_job},
      {"python -m torch.distributed.run train.py", "free", sees_the_job},
      {"timeout -s KILL 60 nice -5 env -u A B=1 srun x", "free", passes_on},
      {"/usr/bin/time -v -f %e taskset -c 0-3 mpiexec x", "gpus", sees_the_job},
      {"uv run --frozen --python 3.12 torchrun x.py", "", passes_on},
      {"uv run --with deepspeed python x.py", "free", program},
      {"conda run -n deepspeed python x.py", "free", program},
      {"timeout 60 ./run.sh srun x", "free", program},
      {"uv pip install deepspeed", "", program},
      {"env", "", program},
      {"bash", "preload,rank,interactive", bystander},
      {"bash", "rank,interactive", rank},
      {"orted", "preload,rank", bystander},
      {"./job.sh", "moved", passes_on},
      {"./job.sh", "moved,gpus", sees_the_job},
      {"./a.out", "moved,rank", rank},
      {"make -j", "rank,unbind", sees_the_job},
  }));
  INFO(line << " (" << known << ")");
  CHECK(classify_line(line, known) == expected);
}
