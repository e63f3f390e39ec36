"""Connects this process to a Ray: the user's, or a private one. Ray is imported late, so that it can start first."""

import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from socket import create_connection

from distgnn.cluster.config import ClusterConfig
from distgnn.cluster.private_ray import private_ray
from distgnn.cluster.ray_internals import in_job
from distgnn.errors import RunError


def has_running_ray(config: ClusterConfig) -> bool:
    """Whether there is a Ray to use, so that no private one is needed."""
    return _is_connected() or config.address is not None or in_job()


@contextmanager
def connected(config: ClusterConfig, meanwhile: Callable[[], None] = lambda: None) -> Iterator[bool]:
    """Yield whether the Ray is a private one. `meanwhile` is called while such a one starts."""
    if _is_connected():
        yield False
    elif has_running_ray(config):
        _check_reachable(config.address)
        with _driver(config.address or "auto"):
            yield False
    else:
        with private_ray(config.start_timeout, meanwhile) as address, _driver(address):
            yield True


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _check_reachable(address: str | None) -> None:
    """Ray itself retries a wrong address for many minutes."""
    if address is None or address == "auto":
        return
    host, _, port = address.rpartition(":")
    try:
        create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError, OverflowError) as error:
        raise RunError(
            f"cluster.address {address} cannot be reached ({error}). Give the head's HOST:PORT, or auto."
        ) from None


@contextmanager
def _driver(address: str) -> Iterator[None]:
    import ray

    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        try:
            ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except (ConnectionError, ray.exceptions.AuthenticationError) as error:
            raise RunError(f"Connecting to Ray at {address} failed: {error}") from None
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put its own in place
        yield
    finally:
        ray.shutdown()
