"""The built wheel and the example plugins, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

import xaibench

ROOT = Path(__file__).parent.parent
MODEL = """\
from torch import nn

def net():
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)
    return nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.ReLU(), *head)
"""


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_runs_its_suite_with_an_installed_plugin(tmp_path):
    site = tmp_path / "site"
    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
        ROOT,
        ROOT / "examples/plugin_package",
    )
    Path("model.py").write_text(MODEL)
    environment = {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path)}
    assert str(site) in python("-c", "import xaibench; print(xaibench.__file__)", **environment)
    assert "squared_gradient" in python("-m", "xaibench", "list", "methods", **environment)

    options = "--models model.py:net --methods squared_gradient,lrp --metrics fidelity --samples 2 --no-track"
    python("-m", "xaibench", "run", "imagenet", *options.split(), **environment)
    assert set(pd.read_csv("results/imagenet/leaderboard.csv")["method"]) == {
        "squared_gradient",
        "lrp",
        "random",
    }
    plugin = site / "xaibench_example_plugin.py"
    plugin.write_text(plugin.read_text().replace("square()", "square().sqrt()"))
    assert "Computed: squared_gradient;" in python(
        "-m", "xaibench", "run", "imagenet", *options.split(), **environment
    )


def test_every_public_name_is_there():
    assert [getattr(xaibench, name).__name__ for name in xaibench.__all__] == xaibench.__all__
