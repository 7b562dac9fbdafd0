#!/usr/bin/env bash
# Builds Horovod against a virtual environment's torch and the MPI on PATH, and installs it there.
#
#   VENV=DIR           the environment (default: .venv in the repository)
#   HOROVOD_CACHE=DIR  where built wheels are kept (default: ~/.cache/hpcrec/horovod)
#   HOROVOD_GPU_OPERATIONS=NCCL  beside a CUDA torch, fail rather than build without NCCL
set -euo pipefail

readonly HOROVOD_VERSION=0.28.1
readonly MAX_COMPILE_JOBS=8

script=$(realpath "${BASH_SOURCE[0]}")
venv=$(realpath -ms "${VENV:-$(dirname "$script")/../.venv}")
python=$venv/bin/python
export PATH=$venv/bin:$PATH

say() { echo "horovod: $*" >&2; }
fail() { say "$@"; exit 1; }

has_packaged_mpi() { [[ -e $venv/lib/libmpi.so.40 ]]; }

check_build_tools() {
    command -v "${CXX:-c++}" >/dev/null ||
        fail "there is no C++ compiler (${CXX:-c++}). Install g++ or load a compiler module."
    command -v make >/dev/null || fail "there is no make. Install it."
    "${CXX:-c++}" -E -x c++ -I "$python_headers" - <<<'#include <Python.h>' &>/dev/null ||
        fail "Python.h is not in $python_headers. Install Python's headers (Debian: python3-dev)."
    command -v mpicxx >/dev/null ||
        fail "the MPI has no mpicxx. Install its development files (Debian: libopenmpi-dev)."
}

# Prints an nvcc of torch's major version of CUDA, or nothing.
find_nvcc() {
    local candidate release major=${torch_cuda%%.*}
    for candidate in "${CUDA_HOME:+$CUDA_HOME/bin/nvcc}" nvcc /usr/local/cuda{,"-$major"*}/bin/nvcc; do
        candidate=$(command -v "$candidate") || continue
        release=$("$candidate" --version | sed -nE 's/.*release ([0-9.]+).*/\1/p')
        if [[ $release == "$major".* ]]; then echo "$candidate"; return; fi
        say "$candidate is of CUDA $release, but torch is built for $torch_cuda."
    done
}

# Everything that a built wheel depends on, as a folder name.
cache_key() {
    local tensors=$1 digest
    digest=$({
        cat "$script"
        uname -m
        getconf GNU_LIBC_VERSION
        "$python" -c 'import sysconfig; print(sysconfig.get_config_var("SOABI"))'
        "$python" -c 'import mpi4py; mpi4py.rc.initialize = False
from mpi4py import MPI; print(MPI.Get_library_version())'
        # The packaged MPI is the same in every environment; a machine's is known by its place.
        has_packaged_mpi || command -v mpicxx
        [[ $tensors == host ]] || { "$nvcc" --version; echo "${HOROVOD_BUILD_CUDA_CC_LIST:-}"; }
    } 2>&1 | sha256sum)
    echo "torch-$torch_version-$tensors-${digest:0:16}"
}

unpack_and_patch_source() {
    "$python" -m pip download --no-deps --no-build-isolation --no-binary horovod \
        --dest . "horovod==$HOROVOD_VERSION"
    tar -xzf "horovod-$HOROVOD_VERSION.tar.gz" --strip-components 1 --no-same-owner
    # torch's headers need C++17.
    sed -i 's/CMAKE_CXX_STANDARD 14/CMAKE_CXX_STANDARD 17/' CMakeLists.txt horovod/torch/CMakeLists.txt
    # Horovod relies on other headers to bring these, which those of GCC 13 no longer do.
    export CXXFLAGS="-include cstdint -include stdexcept ${CXXFLAGS:-}"
    # Debug symbols only make the build slower and the wheel larger.
    sed -i "s/'RelWithDebInfo'/'Release'/" setup.py
    # Open MPI 5 misreads horovodrun's one-dash flags; Open MPI 4 takes either form.
    sed -i -E "s/'-(bind-to|map-by|rank-by) /'--\1 /g" horovod/runner/mpi_run.py
    # horovodrun knows MPICH by a word that its mpirun does not always print.
    sed -i "s/'MPICH' in output/& or 'HYDRA' in output/" horovod/runner/mpi_run.py
}

configure_for_host() {
    # Beside a CUDA torch, Horovod would otherwise compile CUDA code unasked.
    sed -i 's/torch.version.cuda is not None/False/' cmake/Modules/FindPytorch.cmake
    sed -i '/^check_language(CUDA)/,/^macro(ADD_CUDA)/{/^macro/!d}' CMakeLists.txt
}

# Most of the time goes to parsing the same headers for each file, and to optimizing glue.
shorten_compilation() {
    sed -i 's|<torch/extension.h>|<torch/csrc/utils/pybind.h>|; s|<torch/torch.h>|<torch/types.h>|' \
        horovod/torch/{adapter_v2.h,mpi_ops_v2.cc}
    cat >>horovod/torch/CMakeLists.txt <<'END'
set_target_properties(pytorch PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${SOURCES} PROPERTIES UNITY_GROUP core)
set_source_files_properties(${PYTORCH_SOURCES} PROPERTIES UNITY_GROUP bindings)
target_compile_options(pytorch PRIVATE -O1)
END
}

configure_for_nccl() {
    local nvidia settings toolkit_bin headers
    nvidia=$("$python" -c 'import nvidia; print(nvidia.__path__[0])')
    # The nvcc on PATH may be a script outside the toolkit.
    settings=$("$nvcc" --dryrun -c any.cu 2>&1)
    toolkit_bin=$(sed -n 's/^#. _HERE_=//p' <<<"$settings")
    export CUDA_HOME=${toolkit_bin%/bin} HOROVOD_CUDA_HOME=${toolkit_bin%/bin}
    export PATH=$PATH:$toolkit_bin
    # conda keeps the toolkit's headers and libraries apart from its programs.
    CMAKE_PREFIX_PATH=$(sed -n 's/^#. TOP=//p' <<<"$settings")${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
    export CMAKE_PREFIX_PATH
    sed -i 's/CMAKE_CUDA_STANDARD 11/CMAKE_CUDA_STANDARD 17/' horovod/common/ops/cuda/CMakeLists.txt
    # A driver need not bring libcuda.so, and the toolkit's is a stub.
    sed -i 's/dlopen("libcuda.so"/dlopen("libcuda.so.1"/' horovod/torch/cuda_util.cc
    # torch's headers include cuBLAS's and others, which a small toolkit lacks and torch brings.
    # CUDA 13's packages share one folder, and those of CUDA 12 have one each.
    mkdir torch.include
    for headers in "$nvidia"/*/include; do cp -rsf "$headers/." torch.include; done
    export CXXFLAGS="-idirafter $PWD/torch.include ${CXXFLAGS:-}"
    # torch's own NCCL, so that a process loads only one. Its wheel has no libnccl.so.
    sed -i 's/NCCL_LIBNAME "nccl"/NCCL_LIBNAME "libnccl.so.2"/' cmake/Modules/FindNCCL.cmake
    export HOROVOD_GPU_OPERATIONS=NCCL HOROVOD_NCCL_LINK=SHARED
    export HOROVOD_NCCL_INCLUDE=$nvidia/nccl/include HOROVOD_NCCL_LIB=$nvidia/nccl/lib
}

configure_for_packaged_mpi() {
    # CMake would ask mpicxx, whose answer it cannot read if the path has spaces.
    export PACKAGED_MPI=$venv
    cat >cmake/Modules/FindMPI.cmake <<'END'
set(MPI_FOUND TRUE)
set(MPI_INCLUDE_PATH "$ENV{PACKAGED_MPI}/include")
set(MPI_LIBRARIES "$ENV{PACKAGED_MPI}/lib/libmpi.so.40")
END
    # A cached wheel must find the library of whichever environment it is installed in.
    export LDFLAGS="-Wl,-rpath,\$ORIGIN/../../../.. ${LDFLAGS:-}"
}

build_wheel() {
    local tensors=$1 wheel_dir=$2 jobs
    build_dir=$(mktemp -d)
    trap 'rm -rf "$build_dir"' EXIT
    cd "$build_dir"
    unpack_and_patch_source
    shorten_compilation
    "configure_for_$tensors"
    if has_packaged_mpi; then configure_for_packaged_mpi; fi
    jobs=$(nproc)
    export MAKEFLAGS=-j$((jobs < MAX_COMPILE_JOBS ? jobs : MAX_COMPILE_JOBS))
    export HOROVOD_WITH_PYTORCH=1 HOROVOD_WITH_MPI=1
    export HOROVOD_WITHOUT_TENSORFLOW=1 HOROVOD_WITHOUT_MXNET=1 HOROVOD_WITHOUT_GLOO=1
    export HOROVOD_WITHOUT_NVTX=1
    "$python" -m pip wheel --verbose --no-deps --no-build-isolation --wheel-dir dist .
    # Renamed into place, so that an interrupted copy is never taken for a wheel.
    cp dist/horovod-*.whl "$wheel_dir/partial.$$"
    mv "$wheel_dir/partial.$$" "$wheel_dir/$(basename dist/horovod-*.whl)"
}

# Sets $wheel to the wheel for `host` or `nccl` tensors, or to nothing if it does not build.
obtain_wheel() {
    local tensors=$1 wheel_dir
    wheel_dir=$cache/$(cache_key "$tensors")
    mkdir -p "$wheel_dir"
    wheel=$(find "$wheel_dir" -name 'horovod-*.whl')
    [[ -z $wheel ]] || return 0

    check_build_tools
    say "building for $tensors tensors, which takes a few minutes (log: $wheel_dir/build.log)"
    # Not `(...) || ...`, in which bash would ignore `set -e`.
    set +e
    (set -e; build_wheel "$tensors" "$wheel_dir") &>"$wheel_dir/build.log"
    set -e
    wheel=$(find "$wheel_dir" -name 'horovod-*.whl')
    [[ -z $wheel ]] || return 0
    say "the build for $tensors tensors failed. The first errors in its log:"
    grep -m 2 -A 2 -E 'error:|CMake Error|^ERROR:' "$wheel_dir/build.log" >&2 ||
        tail -n 10 "$wheel_dir/build.log" >&2
}

torch_facts=$("$python" -c 'import torch; print(torch.__version__, torch.version.cuda or "")') ||
    fail "$venv has no working torch. Run \`make install\` first."
read -r torch_version torch_cuda <<<"$torch_facts"
python_headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
cache=$(realpath -m "${HOROVOD_CACHE:-${XDG_CACHE_HOME:-${HOME:-$venv}/.cache}/hpcrec/horovod}")
if ! mkdir -p "$cache" 2>/dev/null || [[ ! -w $cache ]]; then
    cache=$venv/horovod-wheels
fi

wheel=
if [[ -n $torch_cuda ]]; then
    nvcc=$(find_nvcc)
    [[ -z $nvcc ]] || obtain_wheel nccl
    [[ -n $wheel || ${HOROVOD_GPU_OPERATIONS:-} != NCCL ]] ||
        fail "not built with NCCL, which needs the nvcc of CUDA $torch_cuda. See above."
    [[ -n $wheel ]] || say "no NCCL support, so torch.distributed will sum the dense gradients." \
        "For NCCL, put the nvcc of CUDA $torch_cuda on PATH and run $script."
fi
[[ -n $wheel ]] || obtain_wheel host
[[ -n $wheel ]] || fail "not built. Mend the error above, then run $script."

"$python" -m pip install --quiet --no-index --no-deps --force-reinstall "$wheel"
if ! "$python" -c 'import horovod.torch as hvd; hvd.allreduce'; then
    "$python" -m pip uninstall --quiet --yes horovod
    fail "$wheel does not load. Mend the error above, delete that file and run $script."
fi
say "installed from $wheel"
