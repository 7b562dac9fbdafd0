#!/usr/bin/env bash
# Criteo Terabyte on one node with four GPUs.
#
#   DATA=/path/to/dataset sbatch slurm/terabyte_4gpu.sbatch [FLAG...]
#
#SBATCH --job-name=terabyte_4gpu
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --gres=gpu:4
#SBATCH --mem=160G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --output=%x-%j.log
#SBATCH --open-mode=append

# shellcheck source=slurm/job.sh
source "${HPCREC_HOME:-${SLURM_SUBMIT_DIR:-.}}/slurm/job.sh" ||
    { echo "Submit from hpcrec's folder, or set HPCREC_HOME to it." >&2; exit 2; }

train --device "${DEVICE:-cuda}" --recipe criteo-terabyte "$@"
