"""Joining the other hosts of a run. Nothing here happens unless the user asks for it."""

import jax

from lifelong_jax.errors import UserError

HEARTBEAT_SECONDS = 30  # After this much silence from one host, the others exit.


def join(coordinator: str | None, count: int | None, index: int | None) -> None:
    """With no coordinator, JAX finds the hosts from Slurm, Open MPI or the TPU pod."""
    if coordinator and (count is None or index is None or not 0 <= index < count):
        raise UserError("--coordinator needs --num_processes, and a --process_id from 0 to one less.")
    try:
        jax.distributed.initialize(
            coordinator,
            count,
            index,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator,  # The default is every interface.
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise UserError(f"The other hosts cannot be found ({error}) Give --coordinator.") from None
