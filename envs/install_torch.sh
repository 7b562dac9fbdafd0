#!/usr/bin/env bash
# Installs the pinned builds that PyPI lacks, without their dependencies:
#
#   install_torch.sh PYTHON cpu|cuda12
#
# Asking PyPI for plain torch would bring gigabytes of CUDA 13.
set -euo pipefail

python=${1:?give the Python to install into}
requirements=$(dirname "${BASH_SOURCE[0]}")/requirements-${2:?give cpu or cuda12}.txt
# Their versions end in the build's name, as in 2.13.0+cpu.
mapfile -t pins < <(grep '^[a-z-]*==.*+' "$requirements")
index=https://download.pytorch.org/whl/${pins[0]#*+}
install=("$python" -m pip install --quiet --no-deps "${pins[@]}")

# The user's own indexes come first: a cluster may reach only its mirror.
"${install[@]}" 2>/dev/null || "${install[@]}" --index-url "$index" || {
    echo "install: ${pins[*]} came neither from pip's indexes nor from $index; see above." \
        "Offline, set PIP_FIND_LINKS to a folder that holds the wheels." >&2
    exit 1
}
