"""Names what carried a collective, from the kernel's counts of bytes.

No MPI says which transport it chose, and UCX and NCCL fall back to TCP without a word.
"""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hpcrec.comm.world import World

TCP = "TCP"
_RDMA_DEVICES = Path("/sys/class/infiniband")
_BYTES_RECEIVED = struct.Struct("128xQ")  # tcpi_bytes_received, in Linux's struct tcp_info.
_BULK_BYTES = 1 << 20  # More than the messages that set a collective up, and less than its data.


class Port(NamedTuple):
    """An active port of an RDMA device."""

    link: str  # InfiniBand, or Ethernet.
    device: str
    received_bytes: int


class TransportWatch:
    """Tells which transport has carried data since it was last asked. Making one is collective."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.spans_nodes = world.spans_nodes()
        self._received = self._count()

    def latest(self) -> str:
        """Collective."""
        before, self._received = self._received, self._count()
        own = [name for name, n in self._received.items() if n - before.get(name, 0) > _BULK_BYTES]
        used = {name for names in self._world.allgather(own) for name in names}
        if TCP in used:  # A port also counts the TCP that runs over it, and other jobs' data.
            return TCP
        if not self.spans_nodes:
            return "the node's memory"
        return " and ".join(sorted(used)) or "a network other than TCP"

    def _count(self) -> dict[str, int]:
        received = {TCP: sum(_tcp_bytes())}
        for port in _active_ports():
            name = f"{'RDMA' if port.link == 'Ethernet' else port.link} ({port.device})"
            received[name] = received.get(name, 0) + port.received_bytes
        return received


def infiniband_device(world: World) -> str | None:
    """Collective. The name of one, if every rank has one with an active port."""
    own = next((port.device for port in _active_ports() if port.link == "InfiniBand"), None)
    return own if all(world.allgather(own)) else None


def _active_ports() -> Iterator[Port]:
    for port in sorted(_RDMA_DEVICES.glob("*/ports/*")):
        words = 0
        with suppress(OSError, ValueError):  # Virtual devices have no counters.
            words = int((port / "counters/port_rcv_data").read_text())
        with suppress(OSError):
            if "ACTIVE" in (port / "state").read_text():
                link = (port / "link_layer").read_text().strip()
                yield Port(link, port.parent.parent.name, 4 * words)


def _tcp_bytes() -> Iterator[int]:
    """For each of this process's connections."""
    for link in list(Path("/proc/self/fd").iterdir()):
        with suppress(OSError, struct.error):  # Closed by now, or no TCP connection.
            if link.is_socket():
                with socket.socket(fileno=os.dup(int(link.name))) as connection:
                    info = connection.getsockopt(
                        socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size
                    )
                yield _BYTES_RECEIVED.unpack(info)[0]
