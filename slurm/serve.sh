#!/bin/bash
# Serves the OpenAI API to the cluster's network, on a free port. While the server answers,
# ADDRESS_FILE holds its URL. Clients need TRELLIS_API_KEY; if that is unset, a new key is put in
# ADDRESS_FILE.key. Arguments go to `trellis-dist serve`.
#
#   MODEL=smol ADDRESS_FILE=smol.url sbatch serve.sh
#   curl -H "Authorization: Bearer $(cat smol.url.key)" "$(cat smol.url)/v1/models"
#
#SBATCH --job-name=trellis-serve
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --time=08:00:00
#SBATCH --signal=B:USR1@120
# For GPUs, take one # off the next line, and keep one task for each GPU.
##SBATCH --gpus-per-node=2
set -euo pipefail

model=${MODEL:?set it to a pack, a checkpoint folder, a hub name or builtin}
address_file=${ADDRESS_FILE:-server-$SLURM_JOB_ID.url}
port=${PORT:-0}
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
leftovers=("$address_file")
trap 'rm -f -- "${leftovers[@]}"; check_start' EXIT
if [[ -z ${TRELLIS_API_KEY:-} ]]; then
    TRELLIS_API_KEY=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')
    leftovers+=("$address_file.key")
    # A folder's default ACL overrides the umask, but not the mode that mktemp asks for.
    draft=$(mktemp -- "$address_file.key.XXXXXX")
    echo "$TRELLIS_API_KEY" >"$draft"
    mv -fT -- "$draft" "$address_file.key"
    echo "clients need the key in $address_file.key" >&2
fi
export TRELLIS_API_KEY

# Before the time limit, requests under way may finish. The trap interrupts the first `wait`.
trap 'kill -USR1 $!' USR1
"${launch[@]}" "$program" serve "$model" --host 0.0.0.0 --port "$port" \
    --address-file "$address_file" "$@" &
wait $! || wait $!
