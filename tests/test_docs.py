"""The manual's snippets and the examples run, and the op reference is current."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gradwire import arrow
from gradwire.http import DEFAULT_URL

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SNIPPETS = [
    pytest.param(code, id=page.name)
    for page in PAGES
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
]


def output_of(script, *arguments):
    command = [sys.executable, ROOT / script, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("code", SNIPPETS)
def test_snippet_prints_what_it_says(code, url, capsys):
    exec(code.replace(DEFAULT_URL, url), {})
    printed = capsys.readouterr().out
    assert printed
    for promised in re.findall(r"print\(error\)  # (.*)", code):
        assert promised in printed


def test_the_readmes_curl_request(http):
    path, body = re.search(r"curl \S+8000(\S+).*?-d '(.*?)'", PAGES[0].read_text(), re.S).groups()
    assert http.post(path, json=json.loads(body)).json() == {"out": pytest.approx(0.2261926163)}


def test_the_example_finds_the_exact_optimum(url):
    lines = output_of("examples/fit_gamma.py", url).splitlines()
    fitted, exact = (np.array(re.findall(r"[\d.]+", line), float) for line in lines)
    np.testing.assert_allclose(fitted, exact, atol=0.05)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_curl_line_for_a_feather_file(url, local, tmp_path):
    columns = {"alpha": [0.5, 2.0], "x": [0.1, 3.0]}
    pd.DataFrame(columns).to_feather(tmp_path / "draws.feather")
    (line,) = re.findall(r"```sh\n(curl.*?)```", (ROOT / "docs/http.md").read_text(), re.S)
    subprocess.run(line.replace(DEFAULT_URL, url), shell=True, cwd=tmp_path, check=True)
    reply = arrow.decode(np.fromfile(tmp_path / "out.arrows", np.uint8))
    np.testing.assert_equal(reply, {"out": local.standard_gamma_grad(**columns)})


def test_the_node_script(url, local, tmp_path):
    if not shutil.which("npm"):
        pytest.skip("needs Node")
    shutil.copy(ROOT / "examples/client.mjs", tmp_path)
    install = ["npm", "install", "--silent", "--fetch-retries=0", "--prefix=.", "apache-arrow@21"]
    if subprocess.run(install, cwd=tmp_path).returncode:
        pytest.skip("needs the npm registry")
    printed = subprocess.check_output(["node", "client.mjs", url], cwd=tmp_path)
    expected = local.standard_gamma_grad([0.5, 2], [0.1, 3]).tolist()
    assert json.loads(printed) == {"shape": [2], "values": expected}


@pytest.mark.parametrize(
    ("script", "least_gain"), [("gaussian_processes", 20), ("variational", 1), ("laplace", 100)]
)
def test_an_example_of_programs_improves_its_fit_and_plots_it(url, tmp_path, script, least_gain):
    plot = tmp_path / "plot.png"
    output = output_of(f"examples/{script}.py", url, "--rows=600", f"--plot={plot}")
    before, after = map(float, re.search(r"from (\S+) to (\S+)", output).groups())
    assert before - after > least_gain
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_the_op_reference_is_current():
    assert (ROOT / "docs/ops.md").read_text() == output_of("docs/make_reference.py")
