"""Two replicas behind the shipped HAProxy configuration, on loopback."""

import os
import re
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from gradwire import Client
from tests.serving import free_port, service_process, wait_until_listening
from tests.test_operating import gauge, wait_for

SHIPPED = Path(__file__).parents[1] / "deploy" / "haproxy.cfg"
HAPROXY = shutil.which("haproxy", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")

pytestmark = pytest.mark.skipif(not HAPROXY, reason="needs haproxy")


def test_the_shipped_configuration_is_valid():
    env = {"LISTEN": "127.0.0.1:8080", "REPLICAS": "localhost:8000"}
    subprocess.run([HAPROXY, "-c", "-f", SHIPPED], env=env, check=True)


@pytest.fixture
def cluster(tmp_path):
    """Docker's DNS finds the replicas in production. Here they are listed."""
    *ports, front = free_port(), free_port(), free_port()
    servers = "\n".join(f"    server at{port} 127.0.0.1:{port}" for port in ports)
    config = tmp_path / "haproxy.cfg"
    config.write_text(re.sub(r" *server-template.*", servers, SHIPPED.read_text()))
    with ExitStack() as stack:
        replicas = [stack.enter_context(service_process(p, GRADWIRE_DRAIN_DELAY=1)) for p in ports]
        proxy = subprocess.Popen([HAPROXY, "-f", config], env={"LISTEN": f"127.0.0.1:{front}"})
        stack.enter_context(proxy)
        stack.callback(proxy.terminate)
        wait_until_listening(front, proxy)
        yield stack.enter_context(Client(f"http://127.0.0.1:{front}")), replicas, ports


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_losing_a_replica_loses_no_call(cluster, local, ending):
    (gw, replicas, ports), stop, answered = cluster, threading.Event(), []

    def keep_calling(seed):
        options = {"size": [10, 500_000][seed % 2], "seed": seed}
        expected = local.standard_gamma(2.0, **options)
        while not stop.is_set():
            np.testing.assert_array_equal(gw.standard_gamma(2.0, **options), expected)
            answered.append(seed)

    with ThreadPoolExecutor(8) as threads:
        callers = [threads.submit(keep_calling, seed) for seed in range(8)]
        try:
            wait_for(lambda: len(answered) > 200)
            wait_for(lambda: gauge(f"http://127.0.0.1:{ports[0]}", "requests_admitted"))
            replicas[0].send_signal(ending)
            replicas[0].wait(60)
            answered.clear()
            wait_for(lambda: len(set(answered)) == 8 or any(each.done() for each in callers))
        finally:
            stop.set()
    for caller in callers:
        caller.result()
