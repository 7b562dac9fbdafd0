# DEVICE, PYTHON and VENV reach envs/install.sh, which describes them.
VENV ?= .venv
export VENV

SHELL := bash
IN_VENV := PATH="$$(realpath -ms "$$VENV")/bin:$$PATH"
SCRIPTS = $(wildcard envs/*.sh wrappers/*.sh slurm/*.sh slurm/*.sbatch tests/*/*.sh \
	examples/*.sh examples/*.sbatch) .ci/run .ci/short_week

# Lets two ranks start as root, on one core or on one GPU. As variables, not flags,
# since Open MPI 4, Open MPI 5 and MPICH each refuse the others' flags.
ON_ANY_MACHINE := OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
	OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe \
	HPCREC_SHARE_GPUS=1

.PHONY: install image demo test torture lint bench rehearsal gpu

install:
	@envs/install.sh

# DEVICE, IMAGE and BASE reach envs/build_image.sh, which describes them.
image:
	@envs/build_image.sh $(ARGS)

demo: install
	@mkdir -p demo
	@$(IN_VENV) hpcrec synth criteo demo/clicks.tsv --rows 100000 --overwrite
	@$(IN_VENV) hpcrec prepare criteo demo/clicks.tsv --out demo/data --overwrite
	@$(IN_VENV) $(ON_ANY_MACHINE) mpirun -np 2 wrappers/rank_to_device.sh \
		hpcrec train --dataset-dir demo/data --out demo/run --overwrite --cache-ratio 0.05

# One more worker than CI has cores, since many tests wait for Slurm or for a timeout.
test: install
	-@envs/install_for_tests.sh
	@$(IN_VENV) pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder --durations 20

# A kill and a full disk at every call that changes a file. `make test` runs a sample.
torture: install
	@$(IN_VENV) python -m tests.torture $(ARGS)

bench: install
	@$(IN_VENV) $(ON_ANY_MACHINE) python -m benchmarks $(ARGS)

# From a raw log of Criteo Kaggle's size to scores, through Slurm. ROWS=N scales it down.
rehearsal: install
	@$(IN_VENV) $(ON_ANY_MACHINE) python -m benchmarks.rehearsal $(if $(ROWS),--rows $(ROWS)) $(ARGS)

# Installs nothing, so it also runs with the required packages, Triton and pytest alone.
gpu:
	@$(IN_VENV) $(ON_ANY_MACHINE) python3 -m benchmarks.gpu $(ARGS)

lint: install
	@$(IN_VENV) ruff check .
	@$(IN_VENV) ruff format --check .
	@$(IN_VENV) mypy
	@$(IN_VENV) lint-imports
	@$(IN_VENV) shellcheck --external-sources $(SCRIPTS)
