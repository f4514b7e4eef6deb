#!/usr/bin/env bash
# The backward-heat job on one rank, and then on two hosts: network namespaces joined by TCP.
# Needs root and iproute2:  ./run benchmarks/two_hosts.sh
set -euo pipefail
job=(python "$(cd "$(dirname "$0")" && pwd)/heat_job.py" 128 grid uniform)

# mpiexec calls this file in place of ssh, as: -x HOST COMMAND
if [ "${1:-}" = -x ]; then
    exec ip netns exec "feinv-${2##*.}" unshare --uts --ipc sh -c "hostname host-${2##*.}; ${*:3}"
fi

trap 'ip netns delete feinv-1; ip netns delete feinv-2' EXIT
ip netns add feinv-1
ip netns add feinv-2
ip link add wire netns feinv-1 type veth peer name wire netns feinv-2
for host in 1 2; do
    ip -n "feinv-$host" address add "192.0.2.$host/24" dev wire
    ip -n "feinv-$host" link set wire up
    ip -n "feinv-$host" link set lo up
done

"${job[@]}"
UCX_TLS=tcp,self UCX_NET_DEVICES=wire ip netns exec feinv-1 \
    mpiexec -iface wire -launcher ssh -launcher-exec "$(realpath "$0")" \
    -hosts 192.0.2.1,192.0.2.2 -n 2 "${job[@]}"
echo "Bytes sent by the first host: $(ip netns exec feinv-1 cat /sys/class/net/wire/statistics/tx_bytes)"
