# shellcheck shell=bash
# What the templates share, with the jobs of `hpcrec sweep`. A script sources this file, and calls
# `train`, `prepare` or `run`. docs/reference.md lists the variables.

repository=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
template_arguments=("$@")
hpcrec=(hpcrec)

say() { echo "${SLURM_JOB_NAME:-${0##*/}}: $*" >&2; }
refuse() { say "$@"; exit 2; }

# shellcheck source=slurm/launch.sh
source "$repository/slurm/launch.sh"
# shellcheck source=slurm/site.sh
source "${hpcrec_site:-$repository/slurm/site.sh}"
PATH=${VENV:-$repository/.venv}/bin:$PATH
[[ ${DEVICE:-} != cuda1[23] ]] || DEVICE=cuda # As exported for `make install`.

# The path, or else the nearest folder above it that exists.
existing_part() {
    local path
    path=$(realpath -ms -- "$1")
    until [[ -e $path ]]; do path=$(dirname "$path"); done
    echo "$path"
}

# Takes a flag and arguments. Prints the flag's last value.
value_of() {
    local argument previous='' value=''
    for argument in "${@:2}"; do
        [[ $previous != "$1" ]] || value=$argument
        [[ $argument != "$1"=* ]] || value=${argument#*=}
        previous=$argument
    done
    echo "$value"
}

is_dataset() {
    local part
    for part in "$1"/train "$1"/*.npy "$1"/*/train.parquet; do [[ ! -e $part ]] || return 0; done
    return 1
}

check_run_folder() {
    [[ -w $(existing_part "${RUN:-runs}") ]] || refuse "${RUN:-runs} cannot be written. Set RUN."
}

# Takes the program. Outside a job, the checks have cost no time in the queue, and the template
# submits itself.
check_and_submit() {
    choose_launcher
    if [[ -n ${IMAGE:-} ]]; then
        [[ -e $IMAGE ]] || refuse "IMAGE=$IMAGE does not exist. docs/install.md says how to build one."
        runtime=$(command -v apptainer || command -v singularity) ||
            refuse "there is neither apptainer nor singularity. Load its module in slurm/site.sh."
    elif ! command -v "$1" >/dev/null; then
        [[ $1 == hpcrec ]] || refuse "there is no program $1. Give its path, or set VENV."
        refuse "hpcrec is not installed. Run \`make install\`, or set VENV."
    fi
    if [[ -z ${SLURM_JOB_ID:-} ]]; then
        HPCREC_HOME=$repository exec sbatch "$0" "${template_arguments[@]}"
    fi
}

# Takes a path that exists. Prints it, or a folder above it that is better to mount.
mountable_part() {
    local path=$1
    # A file that is mounted cannot be replaced.
    [[ ! -f $path || -L $path || ! -w ${path%/*} ]] || path=${path%/*}
    # --bind splits at these, and the names of a sweep's runs have commas.
    while [[ $path == *[,:]* ]]; do path=$(dirname "$path"); done
    echo "$path"
}

# Sets $container to what goes before a command. It sees the paths among the given words.
choose_container() {
    local word path options
    container=()
    [[ -n ${IMAGE:-} ]] || return 0
    read -ra options <<<"${IMAGE_OPTIONS:-}"
    [[ -z ${CUDA_VISIBLE_DEVICES:-} ]] || options+=(--nv)
    while read -r path; do
        [[ $path == / ]] || options+=(--bind "$(realpath "$path"):$path")
    done < <(
        # MPI keeps its own files in TMPDIR.
        for word in "$PWD" "$repository" "${TMPDIR:-/tmp}" "$@"; do
            [[ $word != --*=* ]] || word=${word#*=}
            path=$(existing_part "${word:-.}")
            # A path that is missing here is an output, or else lies in the image.
            [[ ! -e $word && ! -w $path ]] || mountable_part "$path"
        done | sort -u
    )
    # UCX before 1.16 cannot otherwise share memory between user namespaces.
    export UCX_POSIX_USE_PROC_LINK=${UCX_POSIX_USE_PROC_LINK:-n}
    container=("$runtime" exec "${options[@]}" "$IMAGE")
}

# Takes a command, and runs it with one GPU for each rank. It saves in $RUN/checkpoints.
run_with_devices() {
    choose_container "$RUN" ${DATA:+"$DATA"} "${@:2}"
    run_on_all_tasks "$RUN" checkpoints "$advice" \
        "$BASH" "$repository/wrappers/rank_to_device.sh" "${container[@]}" "$@"
}

# Takes flags of `hpcrec train`, with --out. Tells it how much time the job has left.
train_until_the_limit() {
    local left
    [[ -z ${IMAGE:-} ]] || hpcrec=(hpcrec)
    check_and_submit "${hpcrec[0]}"
    RUN=$(value_of --out "$@")
    left=$(squeue --noheader --jobs "$job" --format %L 2>/dev/null | grep -m 1 -x '[0-9:-]\+')
    # The limit counts from now, since a launcher or a container may take minutes to start.
    HPCREC_LAUNCHED_AT=$(date +%s) \
        run_with_devices "${hpcrec[@]}" train ${left:+"--time-limit=$left"} "$@"
}

# Takes flags. If their last --model names a file, sets $kept_model to a flag that names a copy of
# it, which later edits leave alone.
keep_model() {
    local model file copy
    kept_model=()
    model=$(value_of --model "$@")
    file=${model%:*}
    [[ $model == *.py:* ]] || return 0
    # A requeued job has the run's own copy.
    [[ -f $file ]] || { [[ -n ${SLURM_JOB_ID:-} ]] && return 0; refuse "--model: $file does not exist."; }
    copy=${RUN:-runs}/code/$(sha256sum <"$file" | cut -c 1-12)/${file##*/}
    [[ -f $copy ]] || install -D -m 644 -- "$file" "$copy" || refuse "$copy cannot be written. Set RUN."
    kept_model=("--model=$copy:${model##*:}")
}

# Takes flags of `hpcrec train`. A later one overrides an earlier one.
train() {
    local scratch=${LOCAL_SCRATCH:-${SLURM_TMPDIR:-${TMPDIR:-/tmp}}}
    [[ -n ${DATA:-} ]] || refuse "set DATA to a dataset: DATA=/path/to/dataset sbatch ..."
    is_dataset "$DATA" ||
        refuse "DATA=$DATA has no train folder, .npy files or days. \`hpcrec prepare\` makes a dataset."
    check_run_folder
    keep_model "$@"
    template_arguments+=("${kept_model[@]}")
    set -- --dataset-dir "$DATA" --out "${RUN:-runs/${SLURM_JOB_NAME:-}-$job}" \
        --store-dir "$scratch" --host-memory auto "$@" "${kept_model[@]}"
    advice="To go on, submit again with RUN=$(value_of --out "$@") and without --overwrite."
    train_until_the_limit "$@"
}

# Takes the layout, the logs, and flags of `hpcrec prepare`.
prepare() {
    [[ -n ${DATA:-} ]] || refuse "set DATA to the folder for the dataset."
    [[ -e ${2:-} ]] || refuse "the first argument must be a raw log, and '${2:-}' does not exist."
    check_and_submit hpcrec
    choose_container "$DATA" "${@:2}"
    run_on_all_tasks "$DATA" .preparing "To go on, submit the same again." \
        "${container[@]}" hpcrec prepare "$@" --out "$DATA"
}

# Takes any command, which finds its folder in $RUN.
run() {
    (($#)) || refuse "give a command after the template, such as: python my_training.py"
    check_run_folder
    check_and_submit "$1"
    export RUN=${RUN:-runs/$SLURM_JOB_NAME-$job}
    advice="To go on, submit again with RUN=$RUN."
    run_with_devices "$@"
}
