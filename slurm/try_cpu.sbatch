#!/usr/bin/env bash
# A first job, on two CPU ranks. `make demo` leaves a dataset for it in demo/data.
#
#   DATA=demo/data sbatch slurm/try_cpu.sbatch [FLAG...]
#
#SBATCH --job-name=try_cpu
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=0:20:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --output=%x-%j.log
#SBATCH --open-mode=append

# shellcheck source=slurm/job.sh
source "${HPCREC_HOME:-${SLURM_SUBMIT_DIR:-.}}/slurm/job.sh" ||
    { echo "Submit from hpcrec's folder, or set HPCREC_HOME to it." >&2; exit 2; }

train --device cpu "$@"
