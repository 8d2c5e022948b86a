# shellcheck shell=bash
# Runs the stages of a test run, times them, and adds up their counts of tests.
#
# A stage is a command whose last line is "N passed, N failed", with or without ", N skipped".

passed=0 failed=0 skipped=0
timings=()
logs=$(mktemp -d)
background_pid=""
trap stop_stages EXIT

stop_stages() {
  [[ -z $background_pid ]] || kill -INT -- "-$background_pid" 2>/dev/null || true
  rm -rf "$logs"
}

# Runs a command, and shows the end of its output only if it fails.
quietly() {
  "$@" >"$logs/quiet" 2>&1 || { tail -n 30 "$logs/quiet" && false; }
}

record_time() {
  timings+=("$(printf '%5d s  %s' "$2" "$1")")
}

# count_results LOG STATUS adds a finished stage to the totals. If the stage failed without
# counting a failure, for example because its build broke, that counts as one failure.
count_results() {
  local count='^([0-9]+) passed, ([0-9]+) failed(, ([0-9]+) skipped)?$' failures=0
  if [[ $(tail -n 1 "$1") =~ $count ]]; then
    passed=$((passed + BASH_REMATCH[1]))
    failures=${BASH_REMATCH[2]}
    skipped=$((skipped + ${BASH_REMATCH[4]:-0}))
  fi
  failed=$((failed + ($2 != 0 && failures == 0 ? 1 : failures)))
}

# prepare NAME COMMAND... runs and times a step that has no tests. The run ends if the step fails.
prepare() {
  local began=$SECONDS
  echo "== $1"
  "${@:2}" || exit
  record_time "$1" $((SECONDS - began))
}

# stage NAME COMMAND... runs a stage, and shows its output as it comes.
stage() {
  local began=$SECONDS status=0
  echo "== $1"
  "${@:2}" 2>&1 | tee "$logs/foreground" || status=$?
  count_results "$logs/foreground" "$status"
  record_time "$1" $((SECONDS - began))
}

# start_background_stage NAME PROGRAM ARG... starts a stage beside the ones that follow. Only one
# such stage can run at a time. It gets a session of its own, so that stop_stages can interrupt
# all its processes. bash makes a background command ignore that interrupt, and env undoes this.
start_background_stage() {
  background_name=$1 background_began=$(date +%s)
  env --default-signal=INT,QUIT setsid "${@:2}" >"$logs/background" 2>&1 &
  background_pid=$!
}

# Waits for the background stage, if there is one, and shows its output.
finish_background_stage() {
  [[ -n $background_pid ]] || return 0
  local status=0 ended
  echo "== $background_name"
  wait "$background_pid" || status=$?
  background_pid=""
  cat "$logs/background"
  count_results "$logs/background" "$status"
  # The stage may have ended long ago. It did so when it last wrote to its log.
  ended=$(stat -c %Y "$logs/background")
  record_time "$background_name, in the background" $((ended - background_began))
}

# Prints the times and the total count, and fails if a test has failed.
sum_up() {
  finish_background_stage
  record_time "in all" "$SECONDS"
  printf '%s\n' "== times" "${timings[@]}"
  echo "$passed passed, $failed failed, $skipped skipped"
  ((failed == 0))
}
