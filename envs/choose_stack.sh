#!/usr/bin/env bash
# Prints the builds to install, which are cpu, cuda12 or cuda13: choose_stack.sh DEVICE [PRESENT]
#
# DEVICE=cuda follows this machine's driver, and an empty one also allows the CPU. PRESENT names the
# builds that are installed already.
set -euo pipefail

readonly OLDEST_DRIVER_FOR_12=525 OLDEST_DRIVER_FOR_13=580
# Compute capabilities. CUDA 13 starts at Turing, and the builds for 12.6 end before Blackwell.
readonly OLDEST_GPU_FOR_13=75 NEWEST_GPU_FOR_12=90

say() { echo "install: $*" >&2; }
fail() { say "$@"; exit 1; }

# Of the first GPU. Prints nothing if there is none, or if the driver is too old to know the field.
ask_driver() {
    nvidia-smi --query-gpu="$1" --format=csv,noheader 2>/dev/null | grep -m 1 -x '[0-9.]\+' || true
}

fitting_stack() {
    local major=${driver%%.*} gpu=${capability/./}
    if ((major >= OLDEST_DRIVER_FOR_13 && ${gpu:-$OLDEST_GPU_FOR_13} >= OLDEST_GPU_FOR_13)); then
        echo cuda13
    elif ((major >= OLDEST_DRIVER_FOR_12 && ${gpu:-0} <= NEWEST_GPU_FOR_12)); then
        echo cuda12
    fi
}

device=${1:-} present=${2:-}
case $device in
    cpu | cuda12 | cuda13) echo "$device"; exit ;;
    cuda) ;;
    '') [[ -z $present ]] || { echo "$present"; exit; } ;;
    *) fail "DEVICE is '$device'. Give DEVICE=cpu or DEVICE=cuda, or name a CUDA: cuda12 or cuda13." ;;
esac

driver=$(ask_driver driver_version)
if [[ -z $device && (-z $driver || ${CUDA_VISIBLE_DEVICES-0} != [!-]*) ]]; then
    echo cpu
elif [[ -z $driver && $present == cuda* ]]; then
    echo "$present"
elif [[ -z $driver ]]; then
    say "this machine has no NVIDIA driver, so CUDA 13 is assumed. If \`nvidia-smi\` on a GPU node" \
        "shows a driver below $OLDEST_DRIVER_FOR_13, or a V100 or older, give DEVICE=cuda12."
    echo cuda13
else
    capability=$(ask_driver compute_cap)
    stack=$(fitting_stack)
    if [[ -n $stack ]]; then
        say "this machine's NVIDIA driver is $driver, and its GPU takes the $stack builds"
    else
        problem="the NVIDIA driver $driver is too old for this GPU's builds of torch."
        problem+=" Ask your admins for $OLDEST_DRIVER_FOR_13 or newer."
        [[ -z $device ]] || fail "$problem For other nodes, give DEVICE=cuda12 or DEVICE=cuda13."
        say "$problem Until then, the CPU builds are used."
    fi
    echo "${stack:-cpu}"
fi
