#!/bin/bash
# Installs what a build needs, builds gpubind into build/, and runs a bound job of several ranks.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

.ci/install-packages build
[[ -e build/build.ninja ]] || meson setup build >/dev/null
echo "building..."
ninja -C build --quiet
gpubind=build/launcher/gpubind

ranks=$($gpubind plan --json | grep -o '"pci"' | wc -l || true)
if ((ranks == 0)); then
  echo "This machine has no GPU, so the built-in example stands in for one that has."
  export GPUBIND_TOPOLOGY=example
fi
printf '\n$ gpubind plan\n'
$gpubind plan

# On the example machine the plan is cut down to the CPUs that really exist here.
((ranks > 1)) || ranks=2
printf '\nA job of %d ranks, each telling where the kernel has it:\n' "$ranks"
pids=()
for ((rank = 0; rank < ranks; rank++)); do
  # shellcheck disable=SC2016 # the rank expands these
  $gpubind --local-rank $rank --local-size "$ranks" -- sh -c \
    'echo "rank $GPUBIND_PLACED_RANK: GPUs $GPUBIND_PLACED_GPUS, CPUs $(taskset -pc $$ | sed "s/.*: //")"' &
  pids+=($!)
done
for pid in "${pids[@]}"; do
  wait "$pid"
done
