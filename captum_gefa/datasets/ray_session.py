"""Starting Ray, or joining it, without contacting anything beyond the cluster."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

from captum_gefa._extras import require

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@contextmanager
def ray_session(address: str | None, **resources: Any) -> Iterator[Any]:
    """Yield the module `ray`, connected. A Ray that is already initialised is left running."""
    ray = require("ray", "ray")
    if ray.is_initialized():
        if address not in (None, "auto") and not _is_connected_to(ray, address):
            raise ValueError(
                f"Ray is already connected to {ray.get_runtime_context().gcs_address}, not "
                f"{address}; leave ray_address out, or call ray.shutdown() first"
            )
        yield ray
        return
    try:
        if address is None:
            with _on_loopback(ray), _without_api_server(ray):
                # Without a count of TPUs, Ray asks a TPU machine's metadata server about them.
                ray.init("local", include_dashboard=False, resources={"TPU": 0}, **resources)
        else:
            with ExitStack() as stack:
                if _reachable_host(address) in _LOOPBACK:
                    stack.enter_context(_on_loopback(ray))
                ray.init(address)
        yield ray
    finally:
        ray.shutdown()


@contextmanager
def _on_loopback(ray: Any) -> Iterator[None]:
    """Ray's mode for a single machine, which is its default on macOS and Windows.

    Otherwise it swaps even 127.0.0.1 for the address that routes to a public DNS server, and
    listens there. Ray's processes inherit the variables; this one read them at import.
    """
    constants = ray._private.ray_constants
    variables = {constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        with _replaced(constants, "ENABLE_RAY_CLUSTER", False):
            yield
    finally:
        for name, value in before.items():
            del os.environ[name]
            if value is not None:
                os.environ[name] = value


def _without_api_server(ray: Any) -> Any:
    """With the dashboard off, that process runs only the usage statistics. Even when those are
    off too, it asks the metadata addresses of three clouds where it is, and no option stops it."""
    return _replaced(ray._private.node.Node, "start_api_server", lambda *_, **__: None)


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _reachable_host(address: str) -> str | None:
    """The host of an address. Ray itself would retry a wrong one for minutes."""
    if address == "auto":
        return None
    host, port = _host_and_port(address)
    if host is None or port is None:
        raise ValueError(
            f"ray_address must be host:port, ray://host:port or 'auto', not {address!r}"
        )
    try:
        socket.create_connection((host, port), timeout=10).close()
    except OSError as error:
        raise ConnectionError(f"ray_address: nothing answers at {address} ({error})") from error
    return host


def _is_connected_to(ray: Any, address: str) -> bool:
    if "://" in address:
        return ray.util.client.ray.is_connected()
    host, port = _host_and_port(address)
    own_host, own_port = _host_and_port(ray.get_runtime_context().gcs_address)
    return port == own_port and (host in (own_host, *_LOOPBACK) or not _is_number(host))


def _is_number(host: str | None) -> bool:
    return (host or "").replace(".", "").isdecimal()


def _host_and_port(address: str) -> tuple[str | None, int | None]:
    parts = urlsplit(address if "://" in address else f"//{address}")
    try:
        return parts.hostname, parts.port
    except ValueError:
        return None, None
