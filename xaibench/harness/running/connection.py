"""Starts a Ray that talks to no one else, or joins a cluster."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import torch

from xaibench.errors import InputError, describe

OPEN_TO_OTHERS = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # on any system, 0 keeps Ray's servers on loopback
PATIENCE_SECONDS = 10


@contextmanager
def ray_connection(address: str | None) -> Iterator[Any]:
    """Without an `address`, a Ray of its own, unless the caller has started one."""
    quiet = {"RAY_USAGE_STATS_ENABLED": "0"} | ({} if address else {OPEN_TO_OTHERS: "0"})
    try:
        import ray
    except ModuleNotFoundError:
        raise InputError("workers need the ray extra: pip install '.[ray]' in xaibench's folder") from None
    if ray.is_initialized():
        yield ray
        return
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, quiet))
        if os.environ.get(OPEN_TO_OTHERS) == "0":  # Ray has read it on import
            stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        # Even without a dashboard or usage statistics, this server asks which cloud it runs on.
        stack.enter_context(patch("ray._private.node.Node.start_api_server"))
        stack.callback(ray.shutdown)
        local = {} if address else {"num_cpus": torch.get_num_threads(), "include_dashboard": False}
        on_terminate = signal.getsignal(signal.SIGTERM)
        try:
            if address and address != "auto":
                _knock(address)
            ray.init(address or "local", logging_level=logging.ERROR, **local)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            goal = f"join Ray at {address}" if address else "start Ray"
            raise InputError(f"cannot {goal}: {describe(error)}") from error
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray's own handler exits without a word
        yield ray


def _knock(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    head = urlsplit(f"//{address}")
    if "/" in address or not head.port:
        raise ValueError("give the head's HOST:PORT, or auto")
    socket.create_connection((head.hostname, head.port), PATIENCE_SECONDS).close()
