# shellcheck shell=bash
# Your cluster's settings, for all templates and sweeps. Remove the # from the lines that you need.

# These reach sbatch when you submit with `bash slurm/NAME.sbatch`, or source this file first.
# export SBATCH_ACCOUNT=my-project
# export SBATCH_PARTITION=gpu

# The modules that `make install` ran with.
# module load python openmpi cuda

# What starts the ranks. The default is mpirun, or srun if there is none.
# LAUNCHER="srun --mpi=pmix"

# A container in place of .venv, and options for its `exec`.
# IMAGE=/path/to/hpcrec.sif
# IMAGE_OPTIONS=--sharens

# Node-local disk for the rows that do not fit in memory.
# The default is $SLURM_TMPDIR, $TMPDIR or /tmp.
# LOCAL_SCRATCH=/scratch/local
