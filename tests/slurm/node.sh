#!/usr/bin/env bash
# Acts on a node, from the login node of cluster.sh.
#
#   node.sh kill NODE             ends all of its processes at once
#   node.sh cut NODE              takes its link down, and leaves it running with its disks
#   node.sh restore NODE          undoes either. A killed node boots with an empty /tmp
#   node.sh run NODE COMMAND...   runs a command on it
set -euo pipefail
action=$1 node=$2
number=${node#node}
home=$CLUSTER/$node

# Its network outlives its processes, so that their peers see the connections close.
connect() {
    mkdir -p "$home/spool"
    touch "$home/net"
    unshare --net="$home/net" ip link set lo up
    ip link add "$node" type veth peer name eth0 netns "$home/net"
    ip link set "$node" master switch up
    nsenter --net="$home/net" sh -ec "ip address add 10.77.0.$number/24 dev eth0; ip link set eth0 up"
}

boot() {
    local pin=() cpus
    [[ -e $home/net ]] || connect
    if [[ -e $CLUSTER/pinned ]]; then
        cpus=$(nproc --all)
        pin=(taskset --cpu-list $(((number - 1) % cpus)))
    fi
    rm -rf "${home:?}/tmp"
    nsenter --net="$home/net" "${pin[@]}" unshare --uts --ipc --pid --mount-proc --fork --kill-child \
        "$0" init "$node" </dev/null &>>"$home.log" &
    echo $! >"$home/pid"
}

init() {
    local folder
    hostname "$node"
    mkdir -m 1777 "$home/tmp"
    while read -r folder; do
        [[ $folder == /tmp/* ]] || continue
        mkdir -p "$home$folder"
        mount --bind "$folder" "$home$folder"
    done <"$CLUSTER/shared"
    mount --rbind "$home/tmp" /tmp
    mount -t tmpfs tmpfs /dev/shm
    cd /
    slurmd -D -N "$node" &
    wait # As the first process, this one reaps the orphans.
}

case $action in
boot | init) "$action" ;;
kill) kill -KILL "$(<"$home/pid")" && rm "$home/pid" ;;
cut) ip link set "$node" nomaster ;;
restore) ip link set "$node" master switch && { [[ -e $home/pid ]] || boot; } ;;
run)
    pid=$(<"$home/pid")
    exec nsenter --target "$pid" --net --uts --ipc --mount --pid="/proc/$pid/ns/pid_for_children" "${@:3}"
    ;;
*) echo "node.sh: unknown action $action" >&2 && exit 2 ;;
esac
