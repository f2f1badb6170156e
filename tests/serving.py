"""Runs the real service in a subprocess, on loopback."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

GRADWIRE = str(Path(sys.executable).with_name("gradwire"))


def environment(**extra):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("GRADWIRE_")}
    inherited["GRADWIRE_DEVICE"] = os.environ.get("GRADWIRE_DEVICE", "cpu")
    return inherited | {name: str(value) for name, value in extra.items()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def service_process(port, stderr=None, **variables):
    """Yields the process once it is ready."""
    command = [GRADWIRE, "serve", "--port", str(port)]
    quiet = {"GRADWIRE_DRAIN_DELAY": 0, "GRADWIRE_LOG_LEVEL": "warning"}
    with subprocess.Popen(command, env=environment(**quiet | variables), stderr=stderr) as process:
        try:
            wait_until_listening(port, process)
            yield process
        finally:
            process.terminate()


@contextmanager
def serving(**variables):
    """Yields the service's URL."""
    with service_process(port := free_port(), **variables):
        yield f"http://127.0.0.1:{port}"


def wait_until_listening(port, process):
    for _ in range(3000):
        assert process.poll() is None, "the process exited"
        try:
            socket.create_connection(("127.0.0.1", port)).close()
            return
        except ConnectionError:
            time.sleep(0.02)
    raise TimeoutError("the process did not start to listen")


def memory_bytes(process, field):
    """On Linux: VmRSS now, or VmHWM at the peak."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", status)[1])
