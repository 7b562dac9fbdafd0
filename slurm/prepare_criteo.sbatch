#!/usr/bin/env bash
# Encodes raw Criteo logs on all tasks. A compressed file is read by one task, a plain one by all.
#
#   DATA=/path/to/dataset sbatch slurm/prepare_criteo.sbatch LOG... [FLAG...]
#
# LAYOUT=avazu, table, yoochoose or sessions prepares another kind of log.
#
#SBATCH --job-name=prepare_criteo
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=2500M
#SBATCH --time=8:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --output=%x-%j.log
#SBATCH --open-mode=append

# shellcheck source=slurm/job.sh
source "${HPCREC_HOME:-${SLURM_SUBMIT_DIR:-.}}/slurm/job.sh" ||
    { echo "Submit from hpcrec's folder, or set HPCREC_HOME to it." >&2; exit 2; }

prepare "${LAYOUT:-criteo}" "$@"
