#!/bin/bash
# Answers a file of requests. Shortly before its time limit the job drains and requeues itself,
# until every request has a result. Arguments go to `trellis-dist batch`.
#
#   MODEL=smol INPUT=requests.jsonl OUTPUT=results.jsonl sbatch batch.sh
#
#SBATCH --job-name=trellis-batch
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
# For GPUs, take one # off the next line, and keep one task for each GPU.
##SBATCH --gpus-per-node=2
set -euo pipefail

model=${MODEL:?set it to a pack, a checkpoint folder, a hub name or builtin}
input=${INPUT:?set it to the file of requests}
output=${OUTPUT:-results.jsonl}
program=${TRELLIS_DIST:-trellis-dist}
launcher=${LAUNCHER:-srun}

fail() { printf '%s\n' "$*" >&2 && exit 2; }
command -v "$program" >/dev/null || fail "cannot find $program; set TRELLIS_DIST to its path"
case $launcher in
srun) launch=(srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}") ;;
mpirun) launch=(mpirun --bind-to none) ;;
*) fail "LAUNCHER is $launcher, but must be srun or mpirun" ;;
esac
export SLURM_EXPORT_ENV=ALL # the ranks get this script's variables, whatever sbatch --export said
[[ -z ${SLURM_JOB_GPUS:-} || " $*" == *" --device"* ]] || set -- --device cuda "$@"

# srun can exit with 0 when no task could start, so one that does removes this file.
unstarted=$(mktemp)
launch+=(sh -c "rm -f -- \"\$0\"; exec \"\$@\"" "$unstarted")
check_start() { ! rm -- "$unstarted" 2>/dev/null || fail "no task started; the reason is above"; }
trap check_start EXIT

# Failed lines are tried again in each run, so only answers count.
progress() { { grep -a '"error": *null *}' -- "$output" 2>/dev/null || true; } | wc -l; }
before=$(progress) warned=false status=0
trap 'warned=true' USR1 # a trap interrupts `wait`, but not a command in the foreground
"${launch[@]}" "$program" batch "$model" -i "$input" -o "$output" "$@" &
wait $! || status=$?
$warned || exit "$status"

trap '' USR1
kill -USR1 $! 2>/dev/null || true
wait $! && exit || status=$?
# A stop gives 75, or a signal's status if the launcher then killed a slower rank.
((status >= 75)) || exit "$status"
(($(progress) > before)) || fail "not requeued: no request was answered; raise --time"
scontrol requeue "$SLURM_JOB_ID" || fail "could not requeue; submit the job again to go on"
