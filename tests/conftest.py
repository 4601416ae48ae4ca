import os
import shutil
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests import networks
from xaibench import cli
from xaibench.harness.settings.plugins import plugin_scope

DATA = os.environ.get("XAIBENCH_DATA") and Path(os.environ["XAIBENCH_DATA"]).resolve()

SUITE = """\
name: tiny
datasets:
  - {name: image_folder, path: ./photos}
models: [models.py:tiny]
features: patch:4
methods:
  - lrp
  - {name: ig, steps: 4}
metrics: [fidelity, sparsity]
"""
MODELS = """\
import xaibench
from torchvision import transforms

from tests.networks import residual


def tiny():
    preprocess = transforms.Compose([transforms.Resize((16, 16)), transforms.ToTensor()])
    return xaibench.Classifier(residual(), preprocess, classes=["ant", "bee", "cat", "dog", "eel"])
"""


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """An empty working directory, no settings of the developer's, and a registry that forgets."""
    monkeypatch.chdir(tmp_path)
    for name in ("XAIBENCH_DATA", "MLFLOW_TRACKING_URI"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache" / name)
    monkeypatch.setattr("xaibench.core.model.MIXED_ABOVE_BYTES", 0)  # small models test the default path too
    torch.manual_seed(0)
    with plugin_scope():
        from xaibench.core.registry import REGISTRY

        registered = dict(REGISTRY)
        yield
        REGISTRY.clear()
        REGISTRY.update(registered)


@pytest.fixture
def data():
    if not DATA:
        pytest.skip("XAIBENCH_DATA is not set")
    return DATA


@pytest.fixture
def cnn():
    return networks.residual()


@pytest.fixture
def images():
    return torch.randn(3, 3, 16, 16, generator=torch.Generator().manual_seed(1))


def save_image(path, seed=0, size=(20, 24)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), dtype=np.uint8)).save(path)
    return path


@pytest.fixture
def suite(tmp_path):
    """A suite file with its model and six labelled images."""
    folder = tmp_path / "project"
    for index in range(6):
        save_image(folder / "photos" / ("cat", "dog")[index % 2] / f"{index}.png", index)
    (folder / "models.py").write_text(MODELS)
    (folder / "suite.yaml").write_text(SUITE)
    return folder / "suite.yaml"


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (tmp_path / "site").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}"
        site.shutdown()


@pytest.fixture
def page():
    """A page in the Chromium on PATH, which reaches only files and this machine."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium, args=quiet) as browser:
        page = browser.new_page(viewport={"width": 1600, "height": 900})
        page.route(lambda url: not url.startswith(("http://127.0.0.1", "file:")), lambda route: route.abort())
        yield page


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line in this process: exit status, and both streams."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["xaibench", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, "".join(capsys.readouterr())

    return run
