#!/bin/sh
# pingpong.sh DEVICE PORT [SERVER]: one side of a checked exchange over real verbs.
set -eu

# The server gives no sign that it listens, so the client tries until it is let in.
until output=$(ibv_rc_pingpong -d "$1" -p "$2" -g 1 -n 20 -c ${3:+"$3"} 2>&1); do
  case $output in
    *"Couldn't connect"*) ;;
    *)
      echo "$output" >&2
      exit 1
      ;;
  esac
done
echo "$output" | grep '^20 iters'
