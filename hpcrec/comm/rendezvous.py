"""Brings the ranks to one torch.distributed store, with no address or port for users to set."""

import fcntl
import socket
import struct
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import torch.distributed as dist

from hpcrec.comm import trial
from hpcrec.comm.world import World

LOOPBACK = "127.0.0.1"
_SECONDS_PER_ADDRESS = 3
_SIOCGIFADDR = 0x8915


class Meeting(NamedTuple):
    store: Any
    own_address: str  # At which the other ranks reach this one.


def meet(world: World) -> Meeting | str:
    """Collective. The meeting, or what went wrong. On one node it listens on loopback only."""
    nodes = world.allgather(_node())
    far = [rank for rank, node in enumerate(nodes) if node != nodes[0]]
    found: dict[str, Any] = {}
    open_store = dist.TCPStore  # type: ignore[attr-defined]
    timeout = timedelta(seconds=trial.SECONDS)

    def listen() -> None:
        if world.is_root:
            # torch's own socket would listen on every interface.
            listener = socket.create_server(("" if far else LOOPBACK, 0), backlog=socket.SOMAXCONN)
            port = listener.getsockname()[1]
            found["invitation"] = _own_addresses() if far else [], port
            found["store"] = open_store(
                LOOPBACK, port, None, True, timeout, False, master_listen_fd=listener.detach()
            )

    def join() -> None:
        found["route"] = _route(addresses, port) if world.rank in far else (LOOPBACK, LOOPBACK)
        if not world.is_root:
            found["store"] = open_store(found["route"][0], port, None, False, timeout)

    if problem := trial.attempt(listen, world):
        return problem
    addresses, port = world.from_root(lambda: found["invitation"])
    if problem := trial.attempt(join, world):
        return problem
    routes = world.allgather(found["route"])
    near_address = routes[far[0]][0] if far else LOOPBACK
    return Meeting(found["store"], routes[world.rank][1] if world.rank in far else near_address)


def _node() -> tuple[str, int]:
    """Containers on one host may each have a loopback of their own."""
    network = Path("/proc/self/ns/net")
    return socket.gethostname(), network.stat().st_ino if network.exists() else 0


def _own_addresses() -> list[str]:
    """Of the interfaces, since a node's name often resolves to loopback or not at all."""
    addresses = []
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError):  # It has no IPv4 address.
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("40s", name.encode()))
                addresses.append(socket.inet_ntoa(answer[20:24]))
    return [address for address in addresses if not address.startswith("127.")]


def _route(addresses: list[str], port: int) -> tuple[str, str]:
    """The first of rank 0's addresses that answers, and this rank's own on that network."""
    for address in addresses:
        with (
            suppress(OSError),
            socket.create_connection((address, port), _SECONDS_PER_ADDRESS) as connection,
        ):
            return address, connection.getsockname()[0]
    raise OSError(f"rank 0 does not answer on TCP port {port} at any of {addresses}")
