#!/busybox sh
# shellcheck shell=dash
# A guest's first process. It makes the host's files its root, lets the script that the runner
# wrote for this guest set up shares and networks, runs the command and reports its status.
# Any failure here ends the guest, and the runner shows the console.
set -eu

/busybox mkdir -p /bin /dev /proc /sys /host /lab
/busybox --install -s /bin
export PATH=/bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
for module in /modules/*.ko; do
  case $module in
    *-dummy.ko) insmod "$module" numdummies=0 ;;
    *) insmod "$module" ;;
  esac
done

# share TAG FOLDER [CACHE]. By default, writes reach the host and the other guest at once.
share() {
  mkdir -p "$2"
  mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,cache=${3:-mmap}" "$1" "$2"
}

# network INTERFACE ADDRESS [RDMA_DEVICE]. A lone guest has no cards, and gets dummies.
network() {
  [ -e "/sys/class/net/$1" ] || host_ip link add "$1" type dummy
  host_ip address add "$2/24" dev "$1"
  host_ip link set "$1" mtu 9000 up
  [ $# -lt 3 ] || host_rdma link add "$3" type rxe netdev "$1"
}

# Prints the device of a serial port, which appears a moment after its driver loads.
port() {
  until name=$(grep -lx "$1" /sys/class/virtio-ports/*/name 2>/dev/null); do
    usleep 10000
  done
  echo "/dev/$(basename "$(dirname "$name")")"
}

# forward FIFO MARK. The mark tells the runner that it has seen all of the stream.
forward() {
  cat "$1"
  printf '\377%s' "$2"
}

share host /host loose
share lab /lab
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount --bind /dev /host/dev
mkdir /dev/shm /dev/pts
mount -t tmpfs shm /host/dev/shm
mount -t devpts -o ptmxmode=666 pts /host/dev/pts
mount -t tmpfs -o mode=755 run /host/run
mkdir -m 1777 /host/run/tmp
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
cp /lab/hosts /hosts
chmod 644 /hosts
[ ! -f /host/etc/hosts ] || mount --bind /hosts /host/etc/hosts
# IPv6 addresses are usable at once, and each rail answers for its own address alone.
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
ip link set lo up
ulimit -l unlimited
ulimit -n 65536

# Defines host_ip, host_rdma, set_up, run_command, END_MARK and LIFETIME.
# shellcheck source=/dev/null
. "/lab/guest$LAB_GUEST.sh"
hostname "lab$LAB_GUEST"
set_up
chmod 666 /dev/infiniband/*

exec 3<>"$(port control)" 4>"$(port stdout)" 5>"$(port stderr)"
echo ready >&3
read -r _ <&3

# A port can be opened only once, so the command gets pipes, which /dev/stdout can reopen.
mkfifo -m 666 /stdout /stderr
forward /stdout "$END_MARK" >&4 &
forward /stderr "$END_MARK" >&5 &
# The guest ends even if the runner is stopped.
(sleep "$LIFETIME" && poweroff -f) &

status=0
(run_command </dev/null >/stdout 2>/stderr 3>&- 4>&- 5>&-) || status=$?

# What the command left running would hold the pipes open. It is all that lives in /host.
for process in /proc/[0-9]*; do
  if [ "$process/root" -ef /host ]; then
    kill -KILL "${process#/proc/}" || true
  fi
done
sync
echo "exit $status" >&3
# The other guest may still need this one's acknowledgements.
wait
