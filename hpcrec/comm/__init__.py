"""Ranks and collectives: the only importer of mpi4py and Horovod. Private."""
