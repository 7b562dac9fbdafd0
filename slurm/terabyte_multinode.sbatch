#!/usr/bin/env bash
# Criteo Terabyte on several nodes with four GPUs each.
#
#   DATA=/path/to/dataset sbatch [--nodes N] slurm/terabyte_multinode.sbatch [FLAG...]
#
#SBATCH --job-name=terabyte_multinode
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --gres=gpu:4
#SBATCH --mem=96G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --output=%x-%j.log
#SBATCH --open-mode=append

# shellcheck source=slurm/job.sh
source "${HPCREC_HOME:-${SLURM_SUBMIT_DIR:-.}}/slurm/job.sh" ||
    { echo "Submit from hpcrec's folder, or set HPCREC_HOME to it." >&2; exit 2; }

train --device "${DEVICE:-cuda}" --recipe criteo-terabyte "$@"
