# shellcheck shell=bash
# Completion for bash. The options and their choices are read from `gpubind --help`.

_gpubind() {
  local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]}
  local at flag value flags=(--help --version) reply=()

  for ((at = 1; at < COMP_CWORD; at++)); do
    if [[ ${COMP_WORDS[at]} == -- ]]; then
      if declare -F _command_offset >/dev/null; then
        _command_offset $((at + 1))
      elif ((at + 1 == COMP_CWORD)); then
        mapfile -t COMPREPLY < <(compgen -c -- "$word")
      fi
      return
    fi
  done

  # bash makes three words of --view=own.
  [[ $before == = ]] && before=${COMP_WORDS[COMP_CWORD - 2]}
  [[ $word == = ]] && word=
  while read -r flag value; do
    flags+=("$flag")
    if [[ $flag == "$before" && -n $value ]]; then
      read -ra reply <<<"${value//[A-Z|]/ }"
      mapfile -t COMPREPLY < <(compgen -W "${reply[*]}" -- "$word")
      return
    fi
  done < <("$1" --help | sed -nE 's/^  (--[a-z-]+( [^ ]+)?)( .*)?$/\1/p')

  [[ $word == -* ]] || flags=(plan compare report status fix doctor selftest bandwidth --)
  mapfile -t COMPREPLY < <(compgen -W "${flags[*]}" -- "$word")
}

complete -o default -F _gpubind gpubind
