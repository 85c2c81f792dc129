"""Joining the other hosts of a run. Nothing here happens unless the user asks for it."""

import atexit
import os
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import jax

from lifelong_jax.errors import UserError, first_line

HEARTBEAT_SECONDS = 30  # After this much silence from one host, JAX ends the others.
_COLLECTIVE = re.compile("gloo|nccl|coordination service|barrier", re.IGNORECASE)
_LOST_PEER = re.compile(
    "connection (closed|reset|refused)|socket closed|broken pipe|timed out|deadline.exceeded|heartbeat"
    "|remote process exited|ncclRemoteError",
    re.IGNORECASE,
)


def _listening_address(coordinator: str) -> str:
    """Where the first host listens. JAX's default would be every interface."""
    address = os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or coordinator
    host, _, port = address.rpartition(":")
    try:
        family, *_, place = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        socket.create_server(place, family=family).close()
    except OSError as error:
        raise UserError(
            f"The first host cannot listen on {address} ({error.strerror}). If the others reach it at an "
            "address that is not its own, set JAX_COORDINATOR_BIND_ADDRESS to a HOST:PORT that is."
        ) from None
    return address


@contextmanager
def joined(coordinator: str | None, count: int | None, index: int | None) -> Iterator[None]:
    """Makes this process one of a run's hosts.

    Args:
        coordinator: The first host, as HOST:PORT. With None, JAX asks Slurm, Open MPI or the TPU pod.
        count: How many processes there are, if a coordinator is given.
        index: This one's number, from 0.
    """
    if coordinator and (count is None or index is None or not 0 <= index < count):
        raise UserError("--coordinator needs --num_processes, and a --process_id from 0 to one less.")
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=_listening_address(coordinator) if coordinator and index == 0 else None,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise UserError(f"The other hosts cannot be found ({error}) Give --coordinator.") from None
    # The collectives' library greets on standard output, which is for results.
    with os.fdopen(os.dup(1), "w", encoding="utf-8") as results, redirect_stdout(results):
        os.dup2(sys.stderr.fileno(), 1)
        try:
            yield
        except Exception as error:
            atexit.register(os._exit, 1)  # Before JAX's own handler, which would wait for the other hosts.
            if explained := explain(error):
                raise explained from None
            raise


def explain(error: Exception) -> UserError | None:
    """A message for the failure of an operation between hosts, or None if the error is another kind."""
    if not isinstance(error, RuntimeError | ValueError) or not _COLLECTIVE.search(str(error)):
        return None
    cause = first_line(error)[:300]
    if _LOST_PEER.search(str(error)):
        return UserError(f"Another host stopped answering ({cause}). Start all again to resume.")
    return UserError(f"An operation between the devices failed: {cause}")
