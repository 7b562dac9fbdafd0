"""Runs the templates in an image on two nodes of the test Slurm, through a warning and a requeue.

    python -m tests.packaging.check_image IMAGE USER

It needs root, Slurm's daemons and Apptainer. The jobs run on CPUs, as that ordinary user.
"""

import argparse
import pwd
import shutil
import sys
import tempfile
from pathlib import Path

from hpcrec.cli.main import main as hpcrec
from tests.launch import ROOT, SMALL_MODEL, probabilities, summary
from tests.slurm.cluster import Cluster
from tests.slurm.jobs import Job

FLAGS = f"{SMALL_MODEL} --global-batch-size 50 --epochs 8 --save-predictions --log-every 10"
FLAGS += " --replicate-below 0 --cache-ratio 0.3"
# The jobs inherit a PYTHONPATH that leads to this clone, and pretended GPUs.
DOCTOR = "python -c 'import hpcrec; print(hpcrec)' && CUDA_VISIBLE_DEVICES= exec hpcrec doctor ."


def check(image, user, folder):
    assert hpcrec(["synth", "criteo", str(folder / "clicks.tsv"), "--rows", "4000"]) == 0
    shutil.chown(folder, user.pw_uid, user.pw_gid)
    as_user = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
    apptainer = Path(shutil.which("apptainer")).parent.parent
    settings = {"IMAGE": image, "DATA": folder / "data", "DEVICE": "cpu", "VENV": folder / "none"}
    settings |= {"HOME": user.pw_dir, "PATH": f"{apptainer}/bin:/usr/bin:/bin", "LD_PRELOAD": ""}
    settings |= {"NUMBA_CACHE_DIR": folder / "kernels"}

    with Cluster(folder, image.parent, apptainer, user.pw_dir, nodes=2, timeout=600) as slurm:

        def submit(template, *arguments, **more):
            sbatch = ["sbatch", "--nodes=2", "--ntasks-per-node=1", ROOT / "slurm" / template]
            return Job(slurm, folder, *as_user, *sbatch, *arguments, **settings, **more)

        doctor = submit("own_program.sbatch", "sh", "-c", DOCTOR)
        doctor.wait_for_state("COMPLETED")
        assert doctor.log().count("/opt/hpcrec/hpcrec/__init__.py") == 2, doctor.log()
        print(doctor.log(), flush=True)
        submit("prepare_criteo.sbatch", "clicks.tsv").wait_for_state("COMPLETED")

        training = ["terabyte_multinode.sbatch", *FLAGS.split()]
        submit(*training, RUN="whole").wait_for_state("COMPLETED")
        job = submit(*training, RUN="requeued")
        job.wait_for_line("step 10/")
        job.call("scancel", "--batch", "--signal", "USR1", job.id)
        job.wait_for_line("Stopped for a signal")
        job.start_again()
        job.wait_for_state("COMPLETED")
        print(job.log())
        assert job.log().count("Resuming") == int(job.field("Restarts")) == 1

    whole, requeued = folder / "whole", folder / "requeued"
    assert (summary(requeued)["ranks"], summary(requeued)["dense_backend"]) == (2, "horovod")
    assert probabilities(requeued).tobytes() == probabilities(whole).tobytes()
    print("The requeued job's predictions equal the undisturbed job's bit for bit.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", type=Path)
    parser.add_argument("user", type=pwd.getpwnam)
    arguments = parser.parse_args()
    if not shutil.which("apptainer"):
        sys.exit("Put apptainer on PATH.")
    with tempfile.TemporaryDirectory() as scratch:
        check(arguments.image.resolve(), arguments.user, Path(scratch))
