#!/usr/bin/env bash
# Puts packages in folders of VENV where only tests look: the references, and petastorm with the
# old pyarrow and numpy that it needs. The environment's own packages stay as they are.
# Also builds the one library that the tests preload.
set -euo pipefail

envs=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
venv=${VENV:-$envs/../.venv}

# Takes the folder's name, and then pip's flags, of which the last is given that folder.
install() {
    local name=$1 requirements=$envs/requirements-$1.txt target=$venv/$1
    shift
    cmp --quiet "$requirements" "$target/requirements.txt" && return
    rm -rf "$target"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
        --no-warn-script-location -r "$requirements" "$@" "$target" || {
        echo "install: tests that need $name will fail; see above. Use Python 3.11 or 3.12." >&2
        exit 1
    }
    mkdir -p "$target"
    cp "$requirements" "$target/requirements.txt"
}

install references --prefix
install petastorm --no-deps --target
"${CC:-cc}" -shared -fPIC -o "$venv/sleeping_yield.so" "$envs/../tests/sleeping_yield.c"
