#!/usr/bin/env bash
# Any command, on one rank for each GPU.
#
#   sbatch [--nodes N] slurm/own_program.sbatch python my_training.py [ARGUMENT...]
#
# To outlast the time limit, the program catches USR1, saves in $RUN/checkpoints and exits with 75.
#
#SBATCH --job-name=own_program
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --gres=gpu:4
#SBATCH --mem=64G
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --output=%x-%j.log
#SBATCH --open-mode=append

# shellcheck source=slurm/job.sh
source "${HPCREC_HOME:-${SLURM_SUBMIT_DIR:-.}}/slurm/job.sh" ||
    { echo "Submit from hpcrec's folder, or set HPCREC_HOME to it." >&2; exit 2; }

run "$@"
