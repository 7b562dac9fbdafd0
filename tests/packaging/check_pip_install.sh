#!/usr/bin/env bash
# Proves that a plain pip install of the last commit runs the main job outside the checkout:
# under the machine's mpirun, then under MPICH's. A wheel and a git URL must both install.
# It needs a package index, so CI runs it and `make test` does not.
set -euo pipefail

readonly MPICH=mpich==5.0.2
readonly OPTIONAL_MODULES=(horovod torchrec fbgemm_gpu pandas sklearn nvidia
    petastorm safetensors tensorboard transformers)
readonly SECONDS_PER_COMMAND=300

repository=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
venv=$scratch/venv
cd "$scratch"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

# Most of the installed modules are never imported, so Python compiles them, not pip.
export PIP_COMPILE=0 PIP_DISABLE_PIP_VERSION_CHECK=1
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export CUDA_VISIBLE_DEVICES=

fail() { echo "check_pip_install.sh: $*" >&2; exit 1; }

check_installed_files() {
    local program module
    for program in hpcrec rank_to_device.sh; do
        [[ -x $venv/bin/$program ]] || fail "pip did not install $program. List it in setup.cfg."
    done
    [[ $(hpcrec train --help) == *criteo-kaggle* ]] ||
        fail "pip did not install the recipes. List them in setup.cfg."
    hpcrec templates copied >/dev/null
    diff --recursive --exclude site.sh --exclude '*.toml' source/slurm copied/slurm ||
        fail "pip did not install the job templates. List them in setup.cfg."
    rm -r copied
    for module in "${OPTIONAL_MODULES[@]}"; do
        python -c "import importlib.util as u, sys; sys.exit(bool(u.find_spec('$module')))" ||
            fail "pip brought $module along. Keep it out of install_requires in setup.cfg."
    done
}

run_main_job() {
    local folder=$1 limited=(timeout --kill-after 10 "$SECONDS_PER_COMMAND")
    mkdir "$folder"
    "${limited[@]}" hpcrec synth criteo "$folder/clicks.tsv" --rows 5000
    "${limited[@]}" hpcrec prepare criteo "$folder/clicks.tsv" --out "$folder/data"
    # First alone, so that one process compiles the kernels and Python's modules, and not two.
    [[ $folder == mpich ]] ||
        "${limited[@]}" hpcrec train --dataset-dir "$folder/data" --out "$folder/alone"
    "${limited[@]}" mpirun -np 2 rank_to_device.sh \
        hpcrec train --dataset-dir "$folder/data" --out "$folder/run"
    python "$repository/.ci/check_summary.py" "$folder/run" mpi
}

command -v mpirun >/dev/null || fail "there is no mpirun. Install an MPI (Debian: openmpi-bin)."
PATH=$repository/.venv/bin:$PATH python3 -m venv "$venv"
export PATH=$venv/bin:$PATH
"$repository/envs/install_cpu_torch.sh" python
# pip builds inside the source folder, so it gets a clone.
git clone --quiet "$repository" source

echo "--- From a git URL"
pip install --quiet "git+file://$scratch/source"
check_installed_files
pip uninstall --quiet --yes hpcrec

echo "--- From a wheel, under $(command -v mpirun)"
pip wheel --quiet --no-deps --wheel-dir dist ./source
pip install --quiet dist/hpcrec-*.whl
check_installed_files
run_main_job open_mpi

echo "--- Under MPICH"
pip install --quiet "$MPICH"
hash -r
[[ $(mpirun --version) == HYDRA* ]] || fail "mpirun is not MPICH's. Check what $MPICH installs."
run_main_job mpich
