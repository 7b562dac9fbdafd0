#!/usr/bin/env bash
# Puts petastorm and the old pyarrow and numpy that it needs in VENV/petastorm, where only its
# tests look. The environment's own packages stay as they are.
set -euo pipefail

envs=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
venv=${VENV:-$envs/../.venv}
requirements=$envs/requirements-petastorm.txt
target=$venv/petastorm

cmp --quiet "$requirements" "$target/requirements.txt" && exit
rm -rf "$target"
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
    --target "$target" -r "$requirements" || {
    echo "install: petastorm's tests will fail; see above. They need Python 3.11 or 3.12." >&2
    exit 1
}
cp "$requirements" "$target/requirements.txt"
