#!/usr/bin/env bash
# A one-node Slurm with four pretended GPUs, until its input closes. Needs root, and must start in
# network and process namespaces of its own: unshare --net --pid --fork --kill-child cluster.sh DIR
set -euo pipefail
cd "$1"
readonly ADDRESS=10.77.0.1
host=$(hostname -s)

# Neither Slurm nor Open MPI starts with a loopback address alone.
ip link set lo up
ip link add near type veth peer name far
ip address add "$ADDRESS/24" dev near
ip link set near up
ip link set far up

mkdir state spool
for gpu in 0 1 2 3; do mknod "gpu$gpu" c 1 3; done
echo "Name=gpu File=$PWD/gpu[0-3]" >gres.conf
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=$host($ADDRESS)
SlurmUser=root
AuthInfo=socket=$PWD/munge.socket,cred_expire=5
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=$host NodeAddr=$ADDRESS CPUs=32 RealMemory=500000 Gres=gpu:4
PartitionName=main Nodes=ALL Default=YES State=UP
END
export SLURM_CONF=$PWD/slurm.conf

(umask 077; head -c 1024 /dev/urandom >munge.key)
munged --foreground --force --socket "$PWD/munge.socket" --key-file "$PWD/munge.key" \
    --pid-file "$PWD/munged.pid" --seed-file "$PWD/munged.seed" &>munged.log &
until [[ -S munge.socket ]]; do sleep 0.1; done
slurmctld -D &>slurmctld.log &
slurmd -D -N "$host" &>slurmd.log &
until [[ $(sinfo --noheader --format %t 2>/dev/null) == idle ]]; do sleep 0.2; done
touch ready
cat >/dev/null
