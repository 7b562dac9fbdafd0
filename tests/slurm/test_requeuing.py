"""When the job script requeues, on a real Slurm. The ranks are shell scripts, which start at once.

Most of the time goes on waiting, so all cases run side by side, each on a cluster of its own.
"""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.launch import ROOT
from tests.slurm.cluster import Cluster
from tests.slurm.jobs import Job, wait_for

pytestmark = pytest.mark.usefixtures("needs_slurm")

PREAMBLE = """
rank=${OMPI_COMM_WORLD_RANK:-$SLURM_PROCID} try=${SLURM_RESTART_COUNT:-0}
echo "try $try: rank $rank on $(uname -n) under ${OMPI_COMM_WORLD_RANK:+mpirun}"
"""
# In the first try it stays, and rank 0 holds a lock, as `train` does.
STAYS = """
((rank)) || { exec 9>"$RUN/lock"; flock --wait 60 9 || exit 2; }
while ((try)); do [[ -e hold ]] || exit 0; sleep 1; done
echo ready
until [[ -e fail ]]; do sleep 1; done
exit 1
"""
# All three failures have the exit status 1.
RANKS = """
import os, pathlib, time
from hpcrec.comm.job import mpi_job
from hpcrec.comm.stalls import watching_for_stalls

attempt = int(os.environ.get("SLURM_RESTART_COUNT", 0))
(saves := pathlib.Path(os.environ["RUN"], "checkpoints")).mkdir(exist_ok=True)
(saves / str(attempt)).touch()
with mpi_job() as world, watching_for_stalls(world, timeout=0 if attempt else 2):
    if world.rank and attempt == 1:
        os._exit(1)  # As MPI does when a connection fails.
    if world.rank and attempt == 2:
        raise ValueError("a mistake in the model")
    time.sleep(600)
"""
LAUNCHERS = ("mpirun", "srun")


def submit(slurm, folder, script, *options, **variables):
    (folder / "program").write_text(PREAMBLE + script)
    command = ["sbatch", "--nodes=2", "--ntasks-per-node=1", *options]
    command += [ROOT / "slurm/own_program.sbatch", "bash", "program"]
    return Job(slurm, folder, *command, **{"RUN": folder / "my run"} | variables)


def processes(slurm, node, command):
    listing = slurm.node("run", node, "ps", "-eo", "pid,args").stdout
    return re.findall(rf"^ *(\d+) {command}", listing, re.MULTILINE)


def assert_ends(job, status, restarts):
    job.wait_for_state("FAILED" if status else "COMPLETED")
    found = job.field("ExitCode"), int(job.field("Restarts"))
    assert found == (f"{status}:0", restarts), job.log()
    assert not list(job.folder.glob("my run/.job-*"))


def a_users_fault_never_requeues(slurm, folder, launcher):
    job = submit(slurm, folder, "((rank)) && exit 3; sleep 600", LAUNCHER=launcher)
    assert_ends(job, 3, restarts=0)
    assert ("under mpirun" in job.log()) == (launcher == "mpirun")
    assert not (folder / "my run").exists()

    job = submit(slurm, folder, "", LAUNCHER=f"{launcher} --no-such-option")
    job.wait_for_state("FAILED")
    assert job.field("Restarts") == "0"


def a_crash_requeues_until_it_repeats(slurm, folder, launcher):
    script = """
    ((rank)) || exec sleep 600
    mkdir -p "$RUN/checkpoints/.unfinished"
    touch "$RUN/checkpoints/.unfinished/$try"
    ((try != 1)) || touch "$RUN/checkpoints/first"
    kill -KILL $$
    """
    job = submit(slurm, folder, script, LAUNCHER=launcher)
    assert_ends(job, 137, restarts=2)
    assert "has saved nothing since its last crash" in job.log()


def the_warning_reaches_each_rank_alone_once_it_can_be_caught(slurm, folder, launcher):
    script = """
    ((try)) && exit
    sleep 600 & helper=$!
    echo ready
    until [[ -e warned ]]; do sleep 1; done
    sleep 3
    trap 'sleep $((1 + 3 * rank)); kill $helper; wait $helper; echo "helper: $?"; exit 75' USR1
    wait
    """
    job = submit(slurm, folder, script, LAUNCHER=launcher)
    job.wait_for_line("ready", times=2)
    job.call("scancel", "--batch", "--signal", "USR1", job.id)
    (folder / "warned").touch()
    assert_ends(job, 0, restarts=1)
    assert job.log().count("helper: 143") == 2  # Ended by its rank's TERM, not by USR1.


def mpi_notices_a_killed_node_first(slurm, folder, launcher):
    job = submit(slurm, folder, STAYS, LAUNCHER=launcher)
    job.wait_for_line("ready", times=2)
    slurm.node("kill", "node2")
    (folder / "fail").touch()  # The other rank's error looks like a user's.
    job.wait_for_line("requeuing, as a node does not answer")
    slurm.node("restore", "node2")
    # Slurm's order to end the first try may reach the node late, and cost one more restart.
    job.wait_for_state("COMPLETED")


def slurm_notices_first(slurm, folder, launcher, action, node):
    job = submit(slurm, folder, STAYS, LAUNCHER=launcher)
    job.wait_for_line("ready", times=2)
    assert job.field("BatchHost") == "node1"
    (folder / "hold").touch()
    slurm.node(action, node)
    if action == "cut":
        wait_for(lambda: not processes(slurm, node, "bash program"), job.log)
    (folder / "hold").unlink()
    assert_ends(job, 0, restarts=1)
    assert node not in re.findall(r"try 1: rank \d on (\w+)", job.log())


def a_batch_host_that_comes_back_requeues(slurm, folder):
    job = submit(slurm, folder, STAYS)
    job.wait_for_line("ready", times=2)
    slurm.node("cut", "node1")
    slurm.node("run", "node1", "sh", "-c", f"kill -KILL {processes(slurm, 'node1', 'mpirun')[0]}")
    slurm.node("run", "node1", "sh", "-c", "scontrol ping || true")  # Takes until it gives up.
    slurm.node("restore", "node1")
    assert_ends(job, 0, restarts=1)


def a_node_that_is_cut_off_at_the_limit_is_not_waited_for(slurm, folder):
    job = submit(slurm, folder, STAYS)
    job.wait_for_line("ready", times=2)
    slurm.node("cut", "node2")
    job.call("scancel", "--batch", "--signal", "USR1", job.id)
    job.wait_for_line("requeuing, as a node does not answer")


def hpcrec_tells_crashes_from_faults(slurm, folder):
    (folder / "ranks.py").write_text(RANKS)
    job = submit(slurm, folder, "exec python ranks.py", LAUNCHER="srun")
    assert_ends(job, 1, restarts=2)
    assert "no progress for" in job.log()
    assert "a mistake in the model" in job.log()
    assert "not requeued" not in job.log()


def a_folder_that_the_nodes_do_not_share_is_a_fault(slurm, folder):
    job = submit(slurm, folder, "sleep 600", LAUNCHER="srun", RUN="/tmp/on each node")
    assert_ends(job, 2, restarts=0)
    assert "node2 cannot write to /tmp/on each node" in job.log()


def requeues_are_bounded_and_a_cancelled_job_stays_so(slurm, folder):
    job = submit(slurm, folder, "exit 75", MAX_REQUEUES="0")
    assert_ends(job, 75, restarts=0)
    assert f"submit again with RUN={folder}/my run" in job.log()

    job = submit(slurm, folder, "trap 'exit 75' TERM; echo ready; sleep 600 & wait")
    job.wait_for_line("ready", times=2)
    job.call("scancel", job.id)
    job.wait_for_state("CANCELLED")
    assert "requeuing" not in job.log()


def srun_is_chosen_where_there_is_no_mpirun(slurm, folder):
    (programs := folder / "bin").mkdir()
    for path in Path(shutil.which("srun")).parent.iterdir():
        if path.name != "mpirun":
            (programs / path.name).symlink_to(path)
    (folder / "program").write_text(PREAMBLE + 'echo "GPU $CUDA_VISIBLE_DEVICES, $PMIX_RANK"')
    command = ["bash", ROOT / "slurm/own_program.sbatch", "bash", "program"]
    job = Job(slurm, folder, "env", f"PATH={programs}", *command, VENV=os.devnull)
    assert_ends(job, 0, restarts=0)
    assert "under mpirun" not in job.log()
    assert all(f"GPU {rank}, {rank}" in job.log() for rank in range(4))


WITH_EACH_LAUNCHER = (
    a_users_fault_never_requeues,
    a_crash_requeues_until_it_repeats,
    the_warning_reaches_each_rank_alone_once_it_can_be_caught,
    mpi_notices_a_killed_node_first,
)
CASES = [
    (slurm_notices_first, "mpirun", "kill", "node1"),
    (slurm_notices_first, "mpirun", "cut", "node2"),
    (slurm_notices_first, "srun", "cut", "node1"),
    (slurm_notices_first, "srun", "kill", "node1"),
    (a_node_that_is_cut_off_at_the_limit_is_not_waited_for,),
    (a_batch_host_that_comes_back_requeues,),
    (hpcrec_tells_crashes_from_faults,),
    (a_folder_that_the_nodes_do_not_share_is_a_fault,),
    *((case, launcher) for case in WITH_EACH_LAUNCHER for launcher in LAUNCHERS),
    (requeues_are_bounded_and_a_cancelled_job_stays_so,),
    (srun_is_chosen_where_there_is_no_mpirun,),
]


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    def run(folder, case, *arguments):
        with Cluster(folder, timeout=20 if case is slurm_notices_first else 600) as slurm:
            case(slurm, folder, *arguments)

    chosen = [
        item.callspec.params["case"] for item in request.session.items if item.path == request.path
    ]
    with ThreadPoolExecutor(len(chosen)) as pool:
        yield {case: pool.submit(run, tmp_path_factory.mktemp("job"), *case) for case in chosen}


@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join([case[0].__name__, *case[1:]]))
def test_that(case, outcomes):
    outcomes[case].result()
