"""Runs the real service in a subprocess, on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

GRADWIRE = str(Path(sys.executable).with_name("gradwire"))


def environment(**extra):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("GRADWIRE_")}
    inherited["GRADWIRE_DEVICE"] = os.environ.get("GRADWIRE_DEVICE", "cpu")
    return inherited | {name: str(value) for name, value in extra.items()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(**variables):
    """Yields the service's URL once it is ready."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [GRADWIRE, "serve", "--port", str(port)]
    with subprocess.Popen(command, env=environment(**variables)) as process:
        try:
            _wait_until_ready(url, process)
            yield url
        finally:
            process.terminate()


def _wait_until_ready(url, process):
    with httpx.Client() as http:
        for _ in range(3000):
            assert process.poll() is None, "the service exited"
            try:
                http.get(f"{url}/health/ready").raise_for_status()
                return
            except httpx.TransportError:
                time.sleep(0.02)
    raise TimeoutError("the service did not become ready")
