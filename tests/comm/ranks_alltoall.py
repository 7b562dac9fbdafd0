"""On every rank: alltoall of random shapes, whole and in pieces, against a local computation."""

import numpy as np

from hpcrec.comm import merging
from hpcrec.comm.job import mpi_job
from hpcrec.comm.world import World


class Limited:
    """A communicator that refuses large messages, as a 32-bit MPI does."""

    def __init__(self, comm, limit):
        self.comm, self.limit = comm, limit

    def __getattr__(self, name):
        def checked(*buffers):
            if name.endswith("lltoallv"):
                assert all(counts.sum() <= self.limit for _, counts in buffers)
            return getattr(self.comm, name)(*buffers)

        return checked


with mpi_job() as job:
    for seed in range(60):
        random = np.random.default_rng(seed)
        limit, shape = random.choice([50, 700, 2**31 - 1]), [(), (5,)][seed % 2]
        world = World(Limited(job.comm, limit), limit)
        counts = random.choice([0, 0, 1, 40], (job.size, job.size))
        messages = [[random.random((count, *shape)) for count in row] for row in counts]
        exchange, sent = world.agree_on(counts[job.rank]), np.concatenate(messages[job.rank])
        received = world.alltoall(sent, exchange)
        assert np.array_equal(received, np.concatenate([row[job.rank] for row in messages]))
        assert np.array_equal(world.alltoall(received, exchange.reversed()), sent)
        everything = np.concatenate([message for row in messages for message in row])
        assert np.array_equal(world.gather(sent), everything if job.is_root else everything[:0])
    for count in range(8):
        shared = job.share(lambda item: (item, job.rank), "abcdefg"[:count])
        assert shared == [(item, at % job.size) for at, item in enumerate("abcdefg"[:count])]
    merging.PIECE_BYTES, pieces = 4000, []
    ordered, sizes = merging.InRowOrder(pieces.append, job), random.integers(1, 60, 100)
    for batch in np.split(np.arange(sizes.sum()), np.cumsum(sizes)[:-1]):
        ordered.add(np.array_split(batch, job.size)[job.rank], len(batch))
    ordered.flush()
    whole = merging.merged([job.rank], list.__add__, job)
    if job.is_root:
        assert np.array_equal(np.concatenate(pieces), np.arange(sizes.sum()))
        assert 5 < len(pieces) < 50
        assert whole == list(range(job.size))
    print("checked")
