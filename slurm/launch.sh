# shellcheck shell=bash
# Starts a command on all tasks, and decides whether the job is requeued. A part of job.sh.
#
# Launchers give the same exit status for a user's mistake and a lost node. So the batch script and
# the ranks leave notes for each other, in a hidden folder of the job's output:
#
#   orders           The attempt that may run, which is Slurm's count of restarts, and one of
#                    `run`, `stop` (save, as the time is nearly up) and `end`
#   saved_at_crash   A checksum of what had been saved when the job last crashed
#   ATTEMPT/         Stays after a requeue, unless the ranks had saved and stopped
#   ATTEMPT/started  Some rank has started
#   ATTEMPT/in_mpi   hpcrec is running, and will note any failure that it sees itself
#   ATTEMPT/stopped  Some rank has saved and wants to go on
#   ATTEMPT/cause    The first failure: `fault` or `crash`, and its exit status

# A warning may come before there is anything to pass it on to.
warned=0 cancelled=0
trap 'warned=1' USR1

readonly STOPPED_EARLY=75
readonly NOT_SHARED=3
readonly SECONDS_TO_END=40 SECONDS_TO_ANSWER=60 SECONDS_BETWEEN_ROLL_CALLS=20
readonly SECONDS_WITHOUT_CONTROLLER=900 SECONDS_TO_GIVE_UP_A_NODE=900
attempt=${SLURM_RESTART_COUNT:-0}
# One task of an array has the array's own id, which would mean all of them.
job=${SLURM_ARRAY_JOB_ID:-${SLURM_JOB_ID:-}}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
launcher=()

# Sets $launcher, unless the job's own script has.
choose_launcher() {
    ((${#launcher[@]})) || read -ra launcher <<<"${LAUNCHER:-}"
    if ((!${#launcher[@]})); then
        if command -v mpirun >/dev/null; then launcher=(mpirun); else launcher=(srun); fi
    fi
    command -v "${launcher[0]}" >/dev/null ||
        refuse "there is no ${launcher[0]}. Load its module in slurm/site.sh, or set LAUNCHER."
}

# Prints the option that lets srun start MPI, unless the user or the site has chosen one.
srun_mpi_option() {
    [[ -z ${SLURM_MPI_TYPE:-} ]] || return 0
    scontrol show config | grep -Eq '^MpiDefault *= *(none|\(null\))?$' || return 0
    if srun --mpi=list 2>&1 | grep -qw pmix; then echo --mpi=pmix; else echo --mpi=pmi2; fi
}

follows_a_failure() { [[ -d $notes/$((attempt - 1)) ]]; }

# Each attempt numbers its steps from 0. Slurm's PMIx fails on the folder that a crashed node still
# has for the same number, and an srun that mpirun left behind ends the step of that number.
use_up_earlier_steps() {
    local step
    for ((step = 0; step < attempt; step++)); do nodes_answer 1; done
}

# Sets $launch to the launcher with all its options. Those of the user come last, and so win.
complete_launcher() {
    local ranks=${hpcrec_ranks:-${SLURM_NTASKS:-}} own=()
    : "${ranks:=$((SLURM_JOB_NUM_NODES * ${SLURM_NTASKS_PER_NODE:-1}))}"
    [[ ${launcher[*]} != env ]] || { launch=(env) && return; } # One rank, which needs no launcher.
    case ${launcher[0]##*/} in
    mpirun | mpiexec)
        if follows_a_failure && ((SLURM_JOB_NUM_NODES > 1)); then use_up_earlier_steps; fi
        # Unbound, since Open MPI would give each rank a single core.
        [[ ${launcher[*]} == *-bind-to* ]] || own=(--bind-to none)
        ;;
    srun)
        use_up_earlier_steps
        read -ra own < <(srun_mpi_option)
        own+=(--kill-on-bad-exit=1 --export=ALL "--cpus-per-task=${SLURM_CPUS_PER_TASK:-1}")
        ;;
    esac
    launch=("${launcher[0]}" "${own[@]}" "${launcher[@]:1}" -n "$ranks")
}

# False on a batch host that was cut off, once the job has gone on without it.
is_current() {
    local current
    { read -r current _ <"$notes/orders"; } 2>/dev/null && [[ $current == "$attempt" ]]
}

give_orders() {
    if ((warned)); then echo "$attempt stop"; else echo "$attempt run"; fi >"$notes/orders"
}

# Takes the launcher's process id. It may wait for a lost node's ranks until Slurm notices, which
# is too late once the time is nearly up.
end_stuck_launcher() {
    local warned_for=0
    until [[ -e $notes/$attempt/cause ]]; do
        sleep 2
        kill -0 "$1" || return
        [[ $(<"$notes/orders") == *stop ]] || continue
        ((warned_for += 2, warned_for % SECONDS_BETWEEN_ROLL_CALLS)) || ! node_is_lost || break
    done
    sleep "$SECONDS_TO_END"
    kill -KILL "$1"
}

# After MPI_Abort, launchers kill rank.sh before it can leave a note, and exit with the abort's code.
# That is how programs report their own errors, but hpcrec would have left a note for one.
ended_against_its_will() {
    ((status > 128 && status < 255)) || [[ -e $notes/$attempt/in_mpi ]]
}

# Takes the command. Sets $status, and $outcome to finished, stopped, fault or crash.
run_ranks() {
    local pid watch
    complete_launcher
    trap 'warned=1; ! is_current || give_orders' USR1
    trap 'cancelled=1' TERM
    give_orders
    # Ranks that were cut off with the batch host need a moment to see that they must end.
    ! follows_a_failure || sleep 5
    "${launch[@]}" "$BASH" "${BASH_SOURCE[0]%/*}/rank.sh" "$notes" "$attempt" "$@" &
    pid=$!
    end_stuck_launcher "$pid" &>/dev/null &
    watch=$!
    disown "$watch"
    # Each signal ends the wait early.
    while kill -0 "$pid" 2>/dev/null; do wait "$pid"; done
    wait "$pid"
    status=$?
    kill -KILL "$watch" 2>/dev/null
    trap 'warned=1' USR1
    if ((status)) && is_current; then
        # Ranks can outlive a launcher that was killed, or cannot reach them.
        echo "$attempt end" >"$notes/orders"
        sleep 2
    fi
    ls "$notes/$attempt" &>/dev/null # Makes NFS look again.
    if ((status)) && [[ -s $notes/$attempt/cause ]]; then
        read -r outcome status <"$notes/$attempt/cause"
    elif ((status)) && [[ -e $notes/$attempt/cause ]]; then
        outcome=fault # The disk had no room for the note's text.
    elif ((status == STOPPED_EARLY)) || [[ -e $notes/$attempt/stopped ]]; then
        outcome=stopped status=$STOPPED_EARLY
    elif ((!status)); then
        outcome=finished
    elif [[ -e $notes/$attempt/started ]] && ended_against_its_will; then
        outcome=crash
    else
        outcome=fault
    fi
}

# If this node is the one that was cut off, Slurm takes the job away in the meantime.
wait_for_controller() {
    local deadline=$((SECONDS + SECONDS_WITHOUT_CONTROLLER))
    until scontrol show job "$job" &>/dev/null; do
        ((SECONDS < deadline && !cancelled)) && is_current || return
        sleep 5
    done
}

# Takes a number of nodes, and more options of srun. Gives NOT_SHARED if one lacks the notes.
nodes_answer() {
    SLURM_OVERLAP=1 timeout -k 5 "$SECONDS_TO_ANSWER" \
        srun --mpi=none --nodes="$1" --ntasks="$1" --ntasks-per-node=1 "${@:2}" \
        "$BASH" -c "[[ -d \$0 ]] || exit $NOT_SHARED" "$notes" </dev/null
}

# MPI may notice minutes before Slurm. This node is asked too, in case srun never works here.
node_is_lost() {
    ((SLURM_JOB_NUM_NODES > 1)) || return
    nodes_answer "$SLURM_JOB_NUM_NODES"
    case $? in
    0) return 1 ;;
    "$NOT_SHARED") outcome=fault status=2 && return 1 ;; # Its ranks could leave no note.
    *) nodes_answer 1 --nodelist="$SLURMD_NODENAME" ;;
    esac
}

# Takes the folder in which the command saves. Hidden files are unfinished.
crash_repeats() {
    local saved before=''
    saved=$(find "$1/" -mindepth 1 -name '.*' -prune -o -type f -printf '%P %T@\n' 2>/dev/null |
        sort | cksum)
    [[ ! -e $notes/saved_at_crash ]] || before=$(<"$notes/saved_at_crash")
    echo "$saved" >"$notes/saved_at_crash" || return 0 # Or no crash would ever be a repeat.
    [[ $saved == "$before" ]]
}

# Slurm's TERM may reach this node late, and a requeue would bring a cancelled job back.
was_cancelled() {
    scontrol show job "$job" 2>/dev/null | grep -Eq '^ *JobState=(CANCELLED|COMPLETING)' ||
        ((cancelled))
}

# Slurm 22.05 loses track of a requeued job's GPUs if a dead node is the last to let it go. The job
# could not start again before Slurm gives that node up anyway, and Slurm then requeues it cleanly.
let_slurm_requeue() {
    local deadline=$((SECONDS + SECONDS_TO_GIVE_UP_A_NODE))
    [[ -n ${SLURM_JOB_GPUS:-}${SLURM_GPUS_ON_NODE:-} ]] || return 0
    while ((SECONDS < deadline && !warned && !cancelled)); do
        sleep "$SECONDS_BETWEEN_ROLL_CALLS" &
        wait $! && { node_is_lost &>/dev/null || break; }
    done
    ! was_cancelled && is_current || exit "$status"
}

# Takes the folder in which the command saves, and the advice for a job that is not requeued.
requeue_if_it_helps() {
    local saves=$1 advice=$2 why="it has saved" is_lost=0
    wait_for_controller
    if [[ $outcome != stopped ]] && node_is_lost; then
        why="a node does not answer" is_lost=1
    elif [[ $outcome == fault ]]; then
        return 1
    elif [[ $outcome == crash ]]; then
        why="it crashed with status $status"
        if crash_repeats "$saves"; then
            say "not requeued: $why, and has saved nothing since its last crash. $advice"
            return 1
        fi
    fi
    ! was_cancelled && is_current || return
    if ((attempt >= ${MAX_REQUEUES:-20})); then
        say "not requeued, after $attempt restarts. $advice"
        return 1
    fi
    say "requeuing, as $why."
    ((!is_lost)) || let_slurm_requeue
    [[ $outcome != stopped ]] || rm -rf "${notes:?}/$attempt"
    scontrol requeue "$job" || { say "Slurm refused. $advice" && return 1; }
}

# Takes the output folder, the folder in it where the command saves, the advice for a job that is
# not requeued, and the command. Ends the script, unless the command finishes.
run_on_all_tasks() {
    local out=$1 saves=$1/$2 advice=$3 notes status outcome is_new=0
    notes=$(realpath -ms -- "$out")/.job-$job
    [[ -e $out ]] || is_new=1
    ((attempt)) || rm -rf "$notes" # An earlier job may have had the same number.
    mkdir -p "$notes/$attempt" || refuse "$out cannot be written. Choose another folder."
    run_ranks "${@:4}"
    if [[ $outcome != finished ]] && ((!cancelled)) && is_current; then
        ! requeue_if_it_helps "$saves" "$advice" || exit "$status"
    fi
    if is_current; then
        rm -rf "$notes"
        ((!is_new)) || rmdir --ignore-fail-on-non-empty -- "$out"
    fi
    [[ $outcome == finished ]] || exit "$status"
}
