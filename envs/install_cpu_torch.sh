#!/usr/bin/env bash
# Installs the pinned CPU torch, without its dependencies: install_cpu_torch.sh PYTHON
# Asking PyPI for plain torch would bring gigabytes of CUDA.
set -euo pipefail

readonly PYTORCH_INDEX=https://download.pytorch.org/whl/cpu

python=${1:?give the Python to install into}
pin=$(grep '^torch==' "$(dirname "${BASH_SOURCE[0]}")/requirements-cpu.txt")
install=("$python" -m pip install --quiet --no-deps "$pin")

# The user's own indexes come first: a cluster may reach only its mirror.
"${install[@]}" 2>/dev/null || "${install[@]}" --index-url "$PYTORCH_INDEX" || {
    echo "install: $pin came neither from pip's indexes nor from $PYTORCH_INDEX; see above." \
        "Offline, set PIP_FIND_LINKS to a folder that holds its wheel." >&2
    exit 1
}
