#!/usr/bin/env bash
# Builds an Apptainer or Singularity image. Needs no root. Arguments are options of their `build`.
#
#   DEVICE=cpu|cuda|cuda12|cuda13  default: cuda, which follows this machine's driver if it has one
#   IMAGE=FILE                     default: hpcrec.sif in the repository
#   BASE=NAME|FILE                 an image in a Docker registry, or a local one, to build on
set -euo pipefail

readonly CUDA12_BASE=nvidia/cuda:12.6.3-devel-ubuntu24.04

envs=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
image=$(realpath -ms "${IMAGE:-$envs/../hpcrec.sif}")

say() { echo "image: $*" >&2; }
fail() { say "$@"; exit 1; }

runtime=$(command -v apptainer || command -v singularity) ||
    fail "there is neither apptainer nor singularity. Load its module, or use Docker:" \
        "docker build -f envs/Dockerfile -t hpcrec ."
[[ ! -d $image ]] || fail "$image is a folder. Remove it, or set IMAGE to another name."
[[ -w ${image%/*}/ ]] || fail "${image%/*} is no folder that you may write to. Set IMAGE."

definition=envs/hpcrec.def base=${BASE:-} options=()
# A given base brings its own CUDA.
if [[ -z $base || ${DEVICE:-cuda} != cuda ]]; then
    stack=$("$envs/choose_stack.sh" "${DEVICE:-cuda}")
    [[ $stack != cpu ]] || definition=envs/hpcrec-cpu.def
    [[ $stack != cuda12 ]] || base=${base:-$CUDA12_BASE}
fi
if [[ -e $base ]]; then
    options+=(--build-arg BOOTSTRAP=localimage --build-arg "BASE=$(realpath "$base")")
elif [[ $base == [/.]* || $base == *.sif ]]; then
    fail "BASE=$base does not exist."
elif [[ -n $base ]]; then
    options+=(--build-arg "BASE=${base#docker://}")
fi
((EUID == 0)) || options+=(--fakeroot)

# Renamed into place, because running jobs read the old image for as long as they last.
partial=$image.partial.$$
trap 'rm -rf "$partial"' EXIT
cd "$envs/.."
"$runtime" build "${options[@]}" "$@" "$partial" "$definition" ||
    fail "the build failed; see above. If it ran out of space, set APPTAINER_TMPDIR to a larger disk."
mv -T "$partial" "$image"
say "built $image. To use it: IMAGE=$image DATA=... sbatch slurm/NAME.sbatch"
