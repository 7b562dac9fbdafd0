#!/usr/bin/env bash
# Stands between the launcher and one rank. launch.sh describes the files.
#
#   rank.sh NOTES ATTEMPT COMMAND...
#
# Launchers signal a rank's whole process group, where USR1 would kill a data loader's workers or
# the program that mounts a container's image. So the time warning comes through a file.
notes=$1 attempt=$2
export HPCREC_NOTES=$notes/$attempt
readonly STOPPED_EARLY=75

catches_warning() {
    local name mask
    while read -r name mask; do
        [[ $name != SigCgt: ]] || return $((!(16#$mask >> ($(kill -l USR1) - 1) & 1)))
    done <"/proc/$rank/status"
    return 1
}

follow_orders() {
    local current order passed_on=0
    trap '' USR1 TERM
    while sleep 1 && kill -0 "$rank"; do
        read -r current order <"$notes/orders" || continue
        # A node's cache of a shared disk may still hold the orders of an earlier attempt.
        [[ $current =~ ^[0-9]+$ && $current -ge $attempt ]] || continue
        if [[ $current != "$attempt" || $order == end ]]; then
            # The launcher has lost this rank, which can still write to the disks.
            kill -KILL 0
        elif [[ $order == stop ]] && ((!passed_on)) && catches_warning; then
            kill -USR1 "$rank"
            passed_on=1
        fi
    done
}

touch "$HPCREC_NOTES/started" || {
    echo "rank.sh: $(uname -n) cannot write to ${notes%/*}. Choose a disk that all nodes share." >&2
    exit 2
}
ended_by_launcher=0
trap : USR1
trap 'ended_by_launcher=1' TERM
"${@:3}" <&0 &
rank=$!
follow_orders &>/dev/null &
follower=$!
disown "$follower"
# Each signal ends the wait early.
while kill -0 "$rank" 2>/dev/null; do wait "$rank"; done
wait "$rank"
status=$?
kill -KILL "$follower" 2>/dev/null

if ((status == STOPPED_EARLY)); then
    # Or the launcher would kill the ranks that are still saving.
    : >>"$HPCREC_NOTES/stopped" && exit 0
elif ((status && !ended_by_launcher)); then
    kind=fault
    if ((status > 128 && status <= 192)) || [[ -e $HPCREC_NOTES/in_mpi ]]; then kind=crash; fi
    set -o noclobber
    { echo "$kind $status" >"$HPCREC_NOTES/cause"; } 2>/dev/null
fi
exit "$status"
