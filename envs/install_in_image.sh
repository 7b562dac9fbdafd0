#!/usr/bin/env bash
# Installs the full stack in a Debian or Ubuntu image: install_in_image.sh cpu|cuda
# The repository must already be in its final place.
set -euo pipefail

apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
    ca-certificates g++ libopenmpi-dev make openmpi-bin python3-dev python3-venv
rm -rf /var/lib/apt/lists/*

# CI=true makes a missing Horovod an error.
cache=$(mktemp -d)
CI=true DEVICE=${1:?give cpu or cuda} HOROVOD_CACHE=$cache PIP_NO_CACHE_DIR=1 \
    "$(dirname "${BASH_SOURCE[0]}")/install.sh"
rm -rf "$cache"
