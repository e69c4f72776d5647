# shellcheck shell=bash
# Completion of `adverb` for bash. Commands and options come from the program's own help.

_adverb_devices() {
  local device
  for device in /sys/class/infiniband/*; do
    [[ ! -e $device ]] || echo "${device##*/}"
  done
}

# Offers those lines of the standard input that start with $1. Unlike compgen -W, it expands none.
_adverb_offer() {
  local line
  while IFS= read -r line; do
    [[ $line != "$1"* ]] || COMPREPLY+=("$line")
  done
}

_adverb() {
  local program=${1/#\~/$HOME} word=${COMP_WORDS[COMP_CWORD]} option=${COMP_WORDS[COMP_CWORD - 1]}
  local command=${COMP_WORDS[1]} choices=()
  COMPREPLY=()
  # Bash makes a word of the = in --option=value.
  if [[ $word == = ]]; then
    word=
  elif [[ $option == = ]]; then
    option=${COMP_WORDS[COMP_CWORD - 2]}
  fi

  if ((COMP_CWORD == 1)); then
    mapfile -t choices < <("$program" --help | sed -n 's/^  \([a-z_]*\)  .*/\1/p')
    choices+=(--help --version)
  else
    case $option in
      -d | --ib-dev) mapfile -t choices < <(_adverb_devices) ;;
      -m | --mtu) choices=(256 512 1024 2048 4096) ;;
      -A | --atomic_type) choices=(FETCH_AND_ADD CMP_AND_SWAP) ;;
      --transport) choices=(auto verbs shm tcp) ;;
      --protocol) choices=(auto eager rendezvous) ;;
      --cuda-memory) choices=(device pool vmm managed) ;;
      --datatype) choices=({u,}int{8,16,32,64} float{16,32,64} bfloat16) ;;
      -o | --op) choices=(sum prod min max avg band bor bxor) ;;
      --output) choices=(bandwidth message_rate latency) ;;
      --root | --plot | --out_json_file) compopt -o default 2>/dev/null ;;
      *)
        if [[ $word == -* ]]; then
          mapfile -t choices < <("$program" "$command" --help 2>/dev/null |
            sed -n 's/^ \{2,6\}\(-\([^ ]\| [^ ]\)*\).*/\1/p' | grep -oE -- '--[A-Za-z0-9_-]+' | sort -u)
        elif [[ $command == coll && $COMP_CWORD == 2 ]]; then
          choices=(barrier broadcast reduce allreduce gather scatter allgather reduce_scatter all_to_all)
        elif [[ $command == snapshot ]]; then
          compopt -o default 2>/dev/null
        elif [[ $option != -* && ($command == doctor || $command == *_*) ]]; then
          mapfile -t choices < <(compgen -A hostname)
        fi
        ;;
    esac
  fi
  ((${#choices[@]} == 0)) || _adverb_offer "$word" < <(printf '%s\n' "${choices[@]}")
}

complete -F _adverb adverb
