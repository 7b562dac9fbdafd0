#!/usr/bin/env bash
# Criteo Kaggle on one GPU.
#
#   DATA=/path/to/dataset sbatch slurm/kaggle_1gpu.sbatch [FLAG...]
#
#SBATCH --job-name=kaggle_1gpu
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --gres=gpu:1
#SBATCH --mem=32G
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --output=%x-%j.log
#SBATCH --open-mode=append

# shellcheck source=slurm/job.sh
source "${HPCREC_HOME:-${SLURM_SUBMIT_DIR:-.}}/slurm/job.sh" ||
    { echo "Submit from hpcrec's folder, or set HPCREC_HOME to it." >&2; exit 2; }

train --device "${DEVICE:-cuda}" --recipe criteo-kaggle "$@"
