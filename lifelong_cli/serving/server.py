"""The server's process."""

import logging
import os
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import uvicorn

from lifelong_cli.model import Model
from lifelong_cli.serving import app
from lifelong_cli.serving.current import Current
from lifelong_jax.errors import UserError

logger = logging.getLogger(__name__)


def run(folder: Path, load: Callable[[], Model], host: str, port: int) -> None:
    """Serves the folder's model until a signal. Requests that are under way are answered first."""
    token = os.environ.get("LIFELONG_TOKEN", "").strip()
    if not (token or app.is_loopback(host)):
        raise UserError(
            f"Others could reach {host or 'every address'}. Set LIFELONG_TOKEN to a secret that they must "
            "send."
        )
    current = Current(folder, load)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with (
        socket.create_server((host, port), family=family, backlog=2048) as listening,
        ThreadPoolExecutor(1) as thread,
    ):
        # Accepted connections inherit this. Without it, an answer's body waits 40 ms behind its headers.
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        logger.info(
            "Listening on http://%s:%d; see /docs.",
            f"[{host}]" if ":" in host else host,
            listening.getsockname()[1],
        )
        # No access log: a client may put a message or the token in the address.
        server = uvicorn.Server(
            uvicorn.Config(app.build(current, token), log_level="warning", access_log=False, ws="none")
        )
        following = thread.submit(current.follow)
        following.add_done_callback(lambda _: setattr(server, "should_exit", True))
        try:
            server.run([listening])
        finally:
            current.stop()
        following.result()
