#!/bin/sh
# Starts two ranks of a program in each of two lab guests, as a launcher would.
set -eu

# A rank that starts before a port has its IPv4 address would not use that rail.
for port in /sys/class/infiniband/*/ports/1; do
  until grep -q ACTIVE "$port/state" && grep -qs ffff:0a4d "$port/gids/1"; do
    sleep 0.1
  done
done

export WORLD_SIZE=4 MASTER_ADDR=10.77.0.1 MASTER_PORT=29500
RANK=$((2 * LAB_GUEST)) "$@" &
RANK=$((2 * LAB_GUEST + 1)) "$@"
wait $!
