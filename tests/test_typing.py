"""The clients' methods are typed: mypy accepts right calls and flags each wrong one."""

import re

from mypy import api

PROGRAM = """
import numpy as np
from gradwire import AsyncClient, Client
from gradwire_service import LocalClient

async def main(gw: Client, local: LocalClient, later: AsyncClient) -> None:
    gw.standard_gamma_grad([[0.5, 2]], x=np.ones(2)).sum()
    local.beta_grad(1, np.float32(2), (0.5, 0.1)).dalpha.sum()
    (await later.beta_grad(1, 2, 0.5)).dbeta.sum()
    gw.standard_gamma_grad(1.0)  # call-arg
    gw.standard_gamma_grad("1", 2.0)  # arg-type
    gw.standard_gamma_grad(None, 2.0)  # arg-type
    local.standard_gamma_grad(1.0, 2.0, seed=1)  # call-arg
    local.beta_grad(1, 2, 0.5).dx  # attr-defined
    gw.no_such_op()  # attr-defined
    later.beta_grad(1, 2, 0.5).dalpha  # attr-defined
    later.beta_grad(1, 2, 0.5)  # unused-coroutine
"""


def test_mypy_catches_each_misuse_and_nothing_else(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    report, _, _ = api.run([str(program)])
    found = re.findall(r"program\.py:(\d+): error: .*\[([a-z-]+)\]$", report, re.MULTILINE)
    lines = enumerate(PROGRAM.splitlines(), start=1)
    assert found == [(str(number), line.split("# ")[1]) for number, line in lines if "# " in line]
