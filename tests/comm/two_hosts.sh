#!/usr/bin/env bash
# Runs a command on one rank in each of two network namespaces, over TCP alone, and prints the bytes
# that crossed. Needs root: unshare --net --uts --pid --mount-proc --fork --kill-child two_hosts.sh ...
set -euo pipefail
readonly NEAR=10.78.0.1 FAR=10.78.0.2

# As mpirun's stand-in for ssh, it gets the host and then a command line.
if [[ $1 == "$FAR" ]]; then exec nsenter --target "$FAR_PROCESS" --net --uts sh -c "${*:2}"; fi

hostname near
unshare --net --uts sleep infinity &
export FAR_PROCESS=$!
while [[ /proc/$FAR_PROCESS/ns/net -ef /proc/self/ns/net ]]; do sleep 0.05; done
ip link add wire type veth peer name wire netns "$FAR_PROCESS"
connect() { echo "ip link set lo up && ip address add $1/24 dev wire && ip link set wire up"; }
sh -c "$(connect $NEAR)"
"$0" $FAR "hostname far && $(connect $FAR)"

mpirun --host $NEAR,$FAR --bind-to none --mca plm_rsh_agent "$0" --mca pml ob1 --mca btl tcp,self "$@"
awk '$1 == "wire:" { print "received", $2 }' /proc/self/net/dev
