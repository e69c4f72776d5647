#!/bin/sh
# Two guests exchange RDMA messages on both rails, and reach each other on the extra interface.
set -eux

for rail in 0 1; do
  server=
  [ "$LAB_GUEST" = 0 ] || server=10.77.$rail.1
  "$(dirname "$0")/pingpong.sh" "rxe$rail" "1851$rail" "$server"
  [ "$(cat "/sys/class/infiniband/rxe$rail/ports/1/hw_counters/rcvd_pkts")" -ge 20 ]
done
[ ! -e /sys/class/infiniband/rxe2 ]
[ "$LAB_ADDRESS" != "$LAB_PEER_ADDRESS" ]
busybox ping -c 1 -w 60 -I eth0 "$LAB_PEER_ADDRESS"
busybox ping -c 1 -w 60 -I eth2 "$LAB_EXTRA_PEER_ADDRESS"

touch "$LAB_SHARED/$LAB_GUEST"
until [ -e "$LAB_SHARED/$((1 - LAB_GUEST))" ]; do
  sleep 0.1
done
