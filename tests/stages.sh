# shellcheck shell=bash
# Runs commands that each end with a count of tests, and sums the counts up.

passed=0 failed=0 skipped=0
log=$(mktemp)
trap 'rm -f "$log"' EXIT

# A stage that breaks off before its count is one failure.
stage() {
  local status=0 count='^([0-9]+) passed, ([0-9]+) failed(, ([0-9]+) skipped)?$' bad=0
  "$@" 2>&1 | tee "$log" || status=$?
  if [[ $(tail -n 1 "$log") =~ $count ]]; then
    passed=$((passed + BASH_REMATCH[1]))
    bad=${BASH_REMATCH[2]}
    skipped=$((skipped + ${BASH_REMATCH[4]:-0}))
  fi
  failed=$((failed + (status != 0 && bad == 0 ? 1 : bad)))
}

sum_up() {
  echo "$passed passed, $failed failed, $skipped skipped"
  ((failed == 0))
}
