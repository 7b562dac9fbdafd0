#!/usr/bin/env bash
# Gives each rank of a node one GPU, then becomes the command:
#
#   mpirun -np 4 rank_to_device.sh hpcrec train ...
#
# Local rank N gets entry N of CUDA_VISIBLE_DEVICES or, if that is unset, of the node's GPUs.
# With HPCREC_SHARE_GPUS=1, ranks beyond the last GPU start again at the first.
set -euo pipefail

refuse() {
    echo "rank_to_device.sh: $*" >&2
    exit 2
}

# One name a line. A GPU that is split by MIG stands for its instances, which have no index.
node_gpus() {
    local listing
    listing=$(nvidia-smi -L 2>/dev/null) || true
    if [[ $listing == *"UUID: MIG-"* ]]; then
        awk -F 'UUID: |[)]$' '
            /^GPU /   { if (whole) print whole; whole = $2 }
            /^ +MIG / { print $2; whole = "" }
            END       { if (whole) print whole }' <<<"$listing"
    else
        sed -nE 's/^GPU ([0-9]+):.*/\1/p' <<<"$listing"
    fi
}

(($#)) || refuse "no command given. Usage: mpirun -np N rank_to_device.sh COMMAND [ARGUMENT...]"

# Slurm's comes last: under sbatch with mpirun it is the same on every rank.
local_rank=0
for variable in OMPI_COMM_WORLD_LOCAL_RANK MPI_LOCALRANKID MV2_COMM_WORLD_LOCAL_RANK \
    HOROVOD_LOCAL_RANK LOCAL_RANK SLURM_LOCALID; do
    [[ -n ${!variable:-} ]] || continue
    [[ ${!variable} =~ ^[0-9]+$ ]] ||
        refuse "$variable is '${!variable}', which is not a local rank. Unset it."
    local_rank=$((10#${!variable}))
    break
done

if [[ -n ${CUDA_VISIBLE_DEVICES+set} ]]; then
    # CUDA ignores everything from a negative entry on, so -1 hides all GPUs.
    preset=,${CUDA_VISIBLE_DEVICES// /}
    preset=${preset%%,-*}
    IFS=, read -ra gpus <<<"${preset#,}"
    # With per-task binding, the scheduler has already chosen this rank's GPU.
    ((${#gpus[@]} != 1)) || exec "$@"
else
    mapfile -t gpus < <(node_gpus)
fi
((${#gpus[@]})) || exec "$@"

if ((local_rank >= ${#gpus[@]})) && [[ ${HPCREC_SHARE_GPUS:-} != 1 ]]; then
    refuse "local rank $local_rank has no GPU of its own: $(uname -n) offers ${#gpus[@]}." \
        "Start at most ${#gpus[@]} per node, ask for more GPUs, or set HPCREC_SHARE_GPUS=1."
fi
export CUDA_VISIBLE_DEVICES=${gpus[local_rank % ${#gpus[@]}]}
exec "$@"
