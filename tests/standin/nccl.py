"""NCCL for the stand-in: collectives that are queued on a stream, and run over MPI when it does."""

import atexit
import threading
from types import SimpleNamespace

import numpy as np
from mpi4py import MPI

from tests.standin import streams
from tests.standin.memory import enqueue, host_view

launches = []  # Whose communicator each collective was queued on.
unordered = []  # Those that might be in flight together with the other communicator's last.
_last = {}


class Communicator:
    """Streams run only when their host waits, so a rank that needs its peers' wakes them."""

    def __init__(self, name):
        self.name, self._comm = name, MPI.COMM_WORLD.Dup()
        self._queued, self._closed = [], threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        atexit.register(self.shutdown)

    def alltoall_base(self, incoming, outgoing, receive_counts, send_counts, options):
        width = outgoing.shape[1:].numel()
        sent = [host_view(outgoing).numpy(), np.array(send_counts) * width]
        received = [host_view(incoming).numpy(), np.array(receive_counts) * width]
        self._launch(lambda: self._comm.Alltoallv(sent, received), incoming, outgoing)

    def allreduce(self, buffers, options=None):
        terms = host_view(buffers[0]).numpy()
        self._launch(lambda: self._comm.Allreduce(MPI.IN_PLACE, terms), *buffers)

    def get_error(self):
        return SimpleNamespace(name="SUCCESS")

    def _set_default_timeout(self, timeout):
        pass

    def shutdown(self):
        self._closed.set()
        self._thread.join()

    def _launch(self, collective, *tensors):
        number, stream, comm = len(self._queued), streams.current_stream(), self._comm

        def work():
            for rank in set(range(comm.size)) - {comm.rank}:
                comm.send(number, rank)
            collective()

        for name, (other, position) in _last.items():
            follows = (
                other is stream or max(other.finished, stream.awaited.get(other, 0)) >= position
            )
            if name != self.name and not follows:
                unordered.append(len(launches))
        enqueue(work, tensors)
        launches.append(self.name)
        _last[self.name] = stream, stream.queued
        self._queued.append(_last[self.name])

    def _serve(self):
        needed = done = 0
        while not self._closed.wait(0.002):
            while message := self._comm.improbe():
                needed = max(needed, message.recv() + 1)
            while done < min(needed, len(self._queued)):
                streams.Stream.run_until(*self._queued[done])
                done += 1


class Horovod:
    """As Horovod with asynchronous completion: a stream of its own between two events."""

    Sum = None

    def __init__(self):
        self._communicator, self._stream = Communicator("horovod"), streams.Stream()

    def nccl_built(self):
        return True

    def init(self, comm):
        pass

    def allreduce_async_(self, buffer, name, op):
        self._stream.wait_stream(streams.current_stream())
        with streams.stream(self._stream):
            self._communicator.allreduce([buffer])
        return self._stream.record_event()

    def synchronize(self, done):
        streams._default.wait_event(done)
