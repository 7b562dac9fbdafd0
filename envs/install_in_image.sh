#!/usr/bin/env bash
# Installs the full stack in a Debian or Ubuntu image: install_in_image.sh cpu|cuda
# The repository must already be in its final place. With cuda, the image's nvcc chooses the builds.
set -euo pipefail

envs=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
repository=$(dirname "$envs")
device=${1:?give cpu or cuda}

if [[ $device == cuda ]]; then
    device=cuda$(PATH=$PATH:/usr/local/cuda/bin nvcc --version | sed -nE 's/.*release (1[23])\..*/\1/p') || true
    if [[ $device == cuda ]]; then
        echo "install: the base image has no nvcc of CUDA 12 or 13. Take one of NVIDIA's devel images." >&2
        exit 1
    fi
    export HOROVOD_GPU_OPERATIONS=NCCL # A Horovod without NCCL is then an error.
fi

apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
    ca-certificates g++ ibverbs-providers libopenmpi-dev make openmpi-bin python3-dev python3-venv
apt-get clean
rm -rf /var/lib/apt/lists/*

# The clone's compiled files belong to another Python and another processor.
find "$repository" -name __pycache__ -prune -exec rm -r {} +
cache=$(mktemp -d)
# CI=true makes a missing Horovod an error.
CI=true DEVICE=$device VENV=$repository/.venv HOROVOD_CACHE=${HOROVOD_CACHE:-$cache} \
    PIP_NO_CACHE_DIR=1 "$envs/install.sh"
rm -r "$cache"
# The image is read-only, so each rank would compile these at each start.
"$repository/.venv/bin/python" -m compileall -q "$repository/hpcrec"
