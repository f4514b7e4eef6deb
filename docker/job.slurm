#!/bin/bash
# Solves a problem file, and queues itself again until it is done:
#   sbatch docker/job.slurm job/problem.toml result [--set KEY=VALUE ...]
# For a container:  FEINV="apptainer run feinv.sif feinv" sbatch ...
#SBATCH --job-name=feinv
#SBATCH --ntasks=8
#SBATCH --cpus-per-task=1
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
set -u
export OMP_NUM_THREADS=1
problem=$1 out=$2
shift 2

# Five minutes before the time limit: ask for a checkpoint, and give it time to be written.
ask_for_checkpoint() {
    is_late=true
    scancel --signal=USR1 "$SLURM_JOB_ID"
    sleep "${FEINV_GRACE:-240}"
}
is_late=false
trap ask_for_checkpoint USR1

# --resume starts afresh in an empty folder. `srun --mpi=list` shows the other launch methods.
srun --mpi="${FEINV_MPI:-pmi2}" ${FEINV:-feinv} run "$problem" --out "$out" --resume "$@" &
step=$!
wait $step  # the signal interrupts this

if $is_late && kill -0 $step 2>/dev/null; then
    exec scontrol requeue "$SLURM_JOB_ID"
fi
wait $step
