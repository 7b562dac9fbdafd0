#!/usr/bin/env bash
# Encodes raw Criteo logs. It holds all distinct values in memory.
#
#   DATA=/path/to/dataset sbatch slurm/prepare_criteo.sbatch LOG... [FLAG...]
#
#SBATCH --job-name=prepare_criteo
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=64G
#SBATCH --time=24:00:00
#SBATCH --output=%x-%j.log
#SBATCH --open-mode=append

# shellcheck source=slurm/job.sh
source "${HPCREC_HOME:-${SLURM_SUBMIT_DIR:-.}}/slurm/job.sh" ||
    { echo "Submit from hpcrec's folder, or set HPCREC_HOME to it." >&2; exit 2; }

[[ -n ${DATA:-} ]] || refuse "set DATA to the folder for the dataset."
[[ -e ${1:-} ]] || refuse "the first argument must be a raw log, and '${1:-}' does not exist."
check_and_submit
choose_command "$DATA" "$@"
"${hpcrec[@]}" prepare criteo "$@" --out "$DATA"
