#!/usr/bin/env bash
#SBATCH --job-name=muster
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:TERM@300
# Runs one job on a cluster that lasts as long as the allocation, with a worker on each node.
#   sbatch --nodes=4 --gpus-per-node=1 muster.sbatch JOB.yaml DIR [jobctl submit's options]
# Muster's programs must be on PATH, and DIR on a file system that all the nodes see. The export goes
# to DIR/export. Five minutes before the time limit the job saves; the same command then resumes it.
# The cores and the memory above are each node's, and sbatch's own options override them.
set -euo pipefail

say() { printf 'muster: %s\n' "$1" >&2; }
die() { say "$1" && exit "${2:-1}"; }

job=${1:?give a job file and a folder}
folder=$(realpath --canonicalize-missing -- "${2:?give a folder after the job file}")
shift 2
# Slurm by default takes this long to call a silent node down, and so to stop handing it out.
patience=${MUSTER_SLURM_PATIENCE:-300}
[[ $patience =~ ^(0|[1-9][0-9]*)$ ]] || die "MUSTER_SLURM_PATIENCE must be a number of seconds" 2
export JOBCTL_CONFIG=$folder/coordinator/client.yaml
id='' workers=''

running() { kill -0 "$1" 2>/dev/null; }
status() { jobctl status "$id" -o yaml | sed -n "s/^$1: \"\(.*\)\"/\1/p"; }
pause() { [[ -n $id ]] && jobctl pause "$id" 2>/dev/null; }

start_coordinator() {
  # Not the host's own name, which /etc/hosts often gives a loopback address.
  local host=${MUSTER_HOST:-$(hostname --all-ip-addresses | cut -d ' ' -f 1)} port complaint
  # Port 0 means the last allocation's port, which another program may have on this node.
  for port in 0 $(shuf --input-range=20000-29999 --head-count=3); do
    muster-coordinator --state-dir "$folder/coordinator" --network-disk --listen "$host:$port" \
      2>>"$folder/coordinator.log" &
    while running $!; do
      jobctl nodes &>/dev/null && return
      sleep 0.2
    done
    complaint=$(tail -n 1 "$folder/coordinator.log")
    [[ $complaint == *"can't listen on"* ]] || break
  done
  die "$complaint"
}

# Slurm doesn't replace a node inside an allocation, so the job has to queue for another.
requeue() {
  ((${SLURM_RESTART_COUNT:-0} < 5)) && say "asking Slurm for new nodes" &&
    scontrol requeue "$SLURM_JOB_ID"
}

# watch_first_node NAME. Under --no-kill, Slurm may keep an allocation to its time limit though the
# node that ran this script is lost. Slurm is asked only while the coordinator doesn't answer.
watch_first_node() {
  local nodes
  # Under salloc, the script runs on none of the nodes, and there is no name.
  while [[ -n $1 ]] && sleep 15; do
    jobctl nodes &>/dev/null && continue
    nodes=$(squeue --noheader --jobs="$SLURM_JOB_ID" --states=RUNNING --format=%N)
    [[ -n $nodes ]] || continue
    nodes=$(scontrol show hostnames "$nodes") || continue
    grep --quiet --line-regexp --fixed-strings "$1" <<<"$nodes" && continue
    # The job is no longer running if another node has just requeued it.
    requeue || scancel --state=RUNNING "$SLURM_JOB_ID"
  done
}

# work JOIN.yaml FIRST_NODE. Runs on each node. Slurm sends its signals to the worker too, so this
# shell only has to outlive the worker.
work() {
  local state code
  trap : TERM INT
  state=$(mktemp --directory --tmpdir "muster-$SLURM_JOB_ID-XXXXXX") || return
  watch_first_node "$2" &
  muster-worker --join "$1" --name "$SLURMD_NODENAME" --state-dir "$state"
  code=$?
  kill $! 2>/dev/null
  rm -rf "$state"
  return "$code"
}

start_workers() {
  srun --ntasks-per-node=1 --ntasks="$SLURM_JOB_NUM_NODES" --whole --label \
    --no-kill --kill-on-bad-exit=0 --wait=0 \
    bash -c "$(declare -f say requeue watch_first_node work); work \"\$@\"" worker \
    "$folder/coordinator/join.yaml" "${SLURMD_NODENAME:-}" 2>>"$folder/workers.log" &
  workers=$!
}

stop() {
  # Slurm repeats its signal at the time limit, which must not cut this short.
  trap '' TERM INT
  if pause; then say "paused; submit the same command to go on"; fi
  if running "$workers"; then
    # srun would answer SIGTERM by killing its tasks, which would leave their folders behind. The
    # wait has a limit because srun never hears from a node that is lost and not yet marked down.
    scancel --signal=TERM "$SLURM_JOB_ID" 2>/dev/null &
    local deadline=$((SECONDS + 20))
    while running "$workers" && ((SECONDS < deadline)); do sleep 0.2; done
    kill -KILL "$workers" $! 2>/dev/null || true
  fi
  jobs -p | xargs --no-run-if-empty kill 2>/dev/null || true
  wait
}

# watch_slots PID. Until that process ends, keeps the allocation from idling to its time limit
# under a job that has too few workers.
watch_slots() {
  local reason ready content=$SECONDS incomplete=$SECONDS
  while running "$1"; do
    sleep 2
    running "$workers" || die "every worker has ended: $(tail -n 5 "$folder/workers.log")"
    reason=$(status reason 2>/dev/null) || continue
    if [[ $reason != "needs "* ]]; then
      content=$SECONDS incomplete=$SECONDS
      continue
    fi
    ready=$(jobctl nodes -o json | grep -c '"state": "READY"') || true
    if ((ready < SLURM_JOB_NUM_NODES)); then
      incomplete=$SECONDS
      ((SECONDS - content >= patience)) || continue
      say "the job $reason"
      pause || true
      requeue && exit 143
      die "the job wasn't requeued; see $folder/workers.log, then submit the same command to go on"
    elif ((SECONDS - incomplete >= 10)); then
      die "the job doesn't fit this allocation: it $reason. Ask sbatch for more nodes or GPUs"
    fi
  done
}

# A mistake in the job file is found before any folder is made.
jobctl submit "$job" --dry-run "$@" >/dev/null
mkdir -p "$folder"
# A second allocation would otherwise take the first one's coordinator for its own, and pause its job.
exec {lock}>>"$folder/lock"
flock --nonblock "$lock" ||
  die "can't lock $folder; if another allocation is using it, wait for that or choose another folder"
trap stop EXIT
trap 'exit 143' TERM INT

start_coordinator
start_workers
id=$(jobctl submit "$job" --submission-id slurm "$@")
if [[ $(status state) =~ ^(PAUSED|FAILED|CANCELLED)$ ]]; then jobctl resume "$id"; fi
# In the background, since a shell runs no trap while it waits for a command in front.
jobctl wait "$id" --follow &
follower=$!
watch_slots "$follower"
wait "$follower"
jobctl export "$id" "$folder/export" --force
