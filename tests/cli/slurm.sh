#!/usr/bin/env bash
# Runs a command beside a one-machine Slurm: slurm.sh FOLDER COMMAND...
# Start it under `unshare -n -u -p -f`, so that Slurm has a private network and ends with it.
set -eu
dir=$1
shift
hostname localhost
ip link set lo up
# Slurm's resolver wants one address that is not the loopback's.
ip link add slurm0 type veth peer name slurm1
ip address add 192.0.2.1/24 dev slurm0
ip link set slurm0 up
ip link set slurm1 up

mkdir -p "$dir/state" "$dir/spool"
head -c 128 /dev/urandom >"$dir/munge.key"
chmod 600 "$dir/munge.key"
munged --force --key-file="$dir/munge.key" --socket="$dir/munge" --pid-file="$dir/munge.pid" \
  --log-file="$dir/munge.log" --seed-file="$dir/munge.seed" 2>/dev/null

export SLURM_CONF=$dir/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$dir/munge
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
KillWait=1
# On a busy machine Slurm must not give the node up, or jobs would wait for ever.
MessageTimeout=60
BatchStartTimeout=120
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 State=UNKNOWN
PartitionName=test Nodes=localhost Default=YES State=UP
CONF
echo "CgroupPlugin=cgroup/v1" >"$dir/cgroup.conf"
slurmctld
slurmd
# The command has its own limit, so that a job that never ends leaves Slurm's account of why.
if ! timeout 120 bash -c 'until [ "$(sinfo --noheader --format=%t)" = idle ]; do sleep 0.5; done' ||
  ! timeout 600 "$@"; then
  sinfo --Node --long --list-reasons
  squeue --long
  tail --lines=30 "$dir"/slurm*.log
  exit 1
fi
