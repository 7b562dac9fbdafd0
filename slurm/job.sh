# shellcheck shell=bash
# What the templates share. docs/reference.md lists the variables.

# A warning may come before there is anything to pass it on to.
warned=0 cancelled=0
trap 'warned=1' USR1

repository=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
readonly STOPPED_EARLY=75

say() { echo "${SLURM_JOB_NAME:-${0##*/}}: $*" >&2; }
refuse() { say "$@"; exit 2; }

# shellcheck source=slurm/site.sh
source "$repository/slurm/site.sh"
PATH=${VENV:-$repository/.venv}/bin:$PATH
template_arguments=("$@")
# One task of an array has the array's own id, which would mean all of them.
job=${SLURM_ARRAY_JOB_ID:-${SLURM_JOB_ID:-}}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}

# The path, or else the nearest folder above it that exists.
existing_part() {
    local path
    path=$(realpath -ms -- "$1")
    until [[ -e $path ]]; do path=$(dirname "$path"); done
    echo "$path"
}

check_mpirun() {
    command -v mpirun >/dev/null || refuse "there is no mpirun. Load its module in slurm/site.sh."
}

is_dataset() {
    local part
    for part in "$1"/train "$1"/*.npy "$1"/*/train.parquet; do [[ ! -e $part ]] || return 0; done
    return 1
}

# Outside a job, the checks have cost no time in the queue, and the template submits itself.
check_and_submit() {
    if [[ -n ${IMAGE:-} ]]; then
        [[ -e $IMAGE ]] || refuse "IMAGE=$IMAGE does not exist. docs/install.md says how to build one."
        runtime=$(command -v apptainer || command -v singularity) ||
            refuse "there is neither apptainer nor singularity. Load its module in slurm/site.sh."
    else
        command -v hpcrec >/dev/null || refuse "hpcrec is not installed. Run \`make install\`, or set VENV."
    fi
    [[ -z ${SLURM_JOB_ID:-} ]] || return 0
    HPCREC_HOME=$repository exec sbatch "$0" "${template_arguments[@]}"
}

# Sets $hpcrec to the command, which in a container sees the given paths.
choose_command() {
    local path options
    hpcrec=(hpcrec)
    [[ -n ${IMAGE:-} ]] || return 0
    read -ra options <<<"${IMAGE_OPTIONS:-}"
    [[ -z ${CUDA_VISIBLE_DEVICES:-} ]] || options+=(--nv)
    # MPI keeps its own files in TMPDIR.
    for path in "$PWD" "$repository" "${TMPDIR:-/tmp}" "$@"; do
        path=$(existing_part "$path")
        options+=(--bind "$(realpath "$path"):$path")
    done
    hpcrec=("$runtime" exec "${options[@]}" "$IMAGE" hpcrec)
}

# Prints nothing if there is no limit.
time_left() {
    squeue --noheader --jobs "$job" --format %L 2>/dev/null | grep -m 1 -x '[0-9:-]\+' || true
}

# Runs a command that gets Slurm's warning, and sets $status, $warned and $cancelled.
run_with_warning() {
    local launcher
    "$@" &
    launcher=$!
    trap 'warned=1; kill -USR1 "$launcher" 2>/dev/null' USR1
    trap 'cancelled=1' TERM
    # Each signal ends the wait early.
    while kill -0 "$launcher" 2>/dev/null; do wait "$launcher"; done
    wait "$launcher"
    status=$?
}

requeue() {
    local advice=$1 restarts=${SLURM_RESTART_COUNT:-0} most=${MAX_REQUEUES:-20}
    if ((restarts >= most)); then
        say "not requeued, after $restarts restarts. $advice"
    else
        say "requeuing, to go on from what was saved."
        scontrol requeue "$job" || say "Slurm refused. $advice"
    fi
}

# Takes the advice for a job that cannot be requeued, and the command. Ends the script.
run_on_all_tasks() {
    local advice=$1 ranks=${SLURM_NTASKS:-$((SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE))}
    # Unbound, since Open MPI would give each rank a single core.
    run_with_warning mpirun -np "$ranks" --bind-to none "${@:2}"
    # A warning that comes before the ranks can catch it kills them.
    if ((!cancelled && (status == STOPPED_EARLY || (warned && status > 128)))); then
        requeue "$advice"
    fi
    exit "$status"
}

# Takes flags. If their last --model names a file, sets $kept_model to a flag that names a copy of
# it, which later edits leave alone.
keep_model() {
    local argument previous='' model='' file copy
    kept_model=()
    for argument in "$@"; do
        [[ $previous != --model ]] || model=$argument
        [[ $argument != --model=* ]] || model=${argument#--model=}
        previous=$argument
    done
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
    [[ -n ${DATA:-} ]] || refuse "set DATA to a dataset: DATA=/path/to/dataset sbatch ..."
    is_dataset "$DATA" ||
        refuse "DATA=$DATA has no train folder, .npy files or days. \`hpcrec prepare\` makes a dataset."
    check_mpirun
    [[ -w $(existing_part "${RUN:-runs}") ]] || refuse "${RUN:-runs} cannot be written. Set RUN."
    keep_model "$@"
    template_arguments+=("${kept_model[@]}")
    check_and_submit

    local left flags scratch
    RUN=${RUN:-runs/$SLURM_JOB_NAME-$job}
    scratch=${LOCAL_SCRATCH:-${SLURM_TMPDIR:-${TMPDIR:-/tmp}}}
    choose_command "$DATA" "$RUN" "$scratch"
    flags=(--dataset-dir "$DATA" --out "$RUN" --store-dir "$scratch" --host-memory auto)
    left=$(time_left)
    [[ -z $left ]] || flags+=(--time-limit "$left")
    run_on_all_tasks "To go on, submit again with RUN=$RUN and without --overwrite." \
        "$repository/wrappers/rank_to_device.sh" "${hpcrec[@]}" train "${flags[@]}" "$@" "${kept_model[@]}"
}

# Takes the layout, the logs, and flags of `hpcrec prepare`.
prepare() {
    [[ -n ${DATA:-} ]] || refuse "set DATA to the folder for the dataset."
    [[ -e ${2:-} ]] || refuse "the first argument must be a raw log, and '${2:-}' does not exist."
    check_mpirun
    check_and_submit
    choose_command "$DATA" "${@:2}"
    run_on_all_tasks "To go on, submit the same again." "${hpcrec[@]}" prepare "$@" --out "$DATA"
}
