#!/usr/bin/env bash
# Runs a command on the login node of a Slurm cluster that lasts as long as the command. Needs root.
#
#   cluster.sh [--nodes N] [--timeout SECONDS] [--pin] [--share FOLDER]... COMMAND...
#
# The nodes are node1 to nodeN (default 3). Each has four pretended GPUs, and its own network, host
# name, processes, /tmp and /dev/shm. In /tmp they share only the folders given with --share, and
# those that hold the code. Slurm gives up on a silent node after --timeout (default 30). With --pin
# each node keeps to one CPU. The command finds the daemons' logs in $CLUSTER, and can lose nodes
# with node.sh.
set -euo pipefail
here=$(dirname "$(realpath "$0")")

if (($$ != 1)); then
    CLUSTER=$(mktemp -d /tmp/slurm-XXXXXX)
    export CLUSTER
    trap 'rm -rf "$CLUSTER"' EXIT
    # The kernel ends every process of the cluster with the first, and that one with this script.
    setpriv --pdeathsig KILL unshare --net --uts --pid --mount-proc --fork --kill-child \
        "$0" "$@" <&0 &
    trap 'kill -KILL $!; wait $! 2>/dev/null' TERM INT
    wait $!
    exit
fi

nodes=3 timeout=30
IFS=: read -ra shared <<<"$CLUSTER:${here%/tests/slurm}:${VENV:-}:${PYTHONPATH:-}"
while [[ ${1:-} == --* ]]; do
    case $1 in
    --nodes) nodes=$2 && shift ;;
    --timeout) timeout=$2 && shift ;;
    --share) shared+=("$2") && shift ;;
    --pin) touch "$CLUSTER/pinned" ;;
    *) echo "cluster.sh: unknown option $1" >&2 && exit 2 ;;
    esac
    shift
done
for folder in "${shared[@]}"; do
    [[ ! -d $folder ]] || realpath "$folder"
done | sort -u >"$CLUSTER/shared"

export SLURM_CONF=$CLUSTER/slurm.conf
pushd "$CLUSTER" >/dev/null
chmod 755 . # Jobs may be another user's.

hostname login
{
    echo "127.0.0.1 localhost"
    echo "10.77.0.254 login"
    for ((number = 1; number <= nodes; number++)); do echo "10.77.0.$number node$number"; done
} >hosts
mount --bind hosts /etc/hosts
ip link set lo up
ip link add switch address 02:00:00:00:00:fe type bridge
ip address add 10.77.0.254/24 dev switch
ip link set switch up

mkdir state
for gpu in 0 1 2 3; do mknod "gpu$gpu" c 1 3; done
echo "Name=gpu File=$PWD/gpu[0-3]" >gres.conf
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket=$PWD/munge.socket,cred_expire=10
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/%n/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/%n/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
SlurmdTimeout=$timeout
ReturnToService=2
MinJobAge=86400
GresTypes=gpu
NodeName=node[1-$nodes] CPUs=32 RealMemory=500000 Gres=gpu:4
PartitionName=main Nodes=ALL Default=YES State=UP
END

(umask 077; head -c 1024 /dev/urandom >munge.key)
munged --foreground --force --socket "$PWD/munge.socket" --key-file "$PWD/munge.key" \
    --pid-file "$PWD/munged.pid" --seed-file "$PWD/munged.seed" &>munged.log &
until [[ -S munge.socket ]]; do sleep 0.1; done
slurmctld -D &>slurmctld.log &
for ((number = 1; number <= nodes; number++)); do "$here/node.sh" boot "node$number"; done
until [[ $(sinfo --noheader --format %t 2>/dev/null) == idle ]]; do
    ((SECONDS < 300)) || { tail ./*.log >&2; exit 1; }
    sleep 0.5
done
popd >/dev/null
"$@"
