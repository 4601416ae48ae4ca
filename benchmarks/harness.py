"""Measures what the harness adds to a suite's run, and how time and memory grow with the work."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import timm
import torch

import xaibench
from benchmarks.timing import heading, row, timed
from xaibench.harness.planning import plan
from xaibench.harness.running import worker
from xaibench.harness.scoring import evaluate

XAIBENCH = Path(sys.executable).with_name("xaibench")


def alone(work: Callable[[], Any]) -> tuple[Any, float]:
    """Its result in a new process, and that process's peak memory in MiB."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_with_peak, work).result()


def _with_peak(work: Callable[[], Any]) -> tuple[Any, float]:
    with redirect_stderr(StringIO()):
        return work(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run(suite: str, out: str, **options: Any) -> tuple[float, float]:
    """Seconds in all, and in methods, metrics and the loading or training of models."""
    useful, depth = 0.0, 0

    def clocked(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        nonlocal useful, depth
        depth, started = depth + 1, time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            depth -= 1
            useful += (time.perf_counter() - started) * (depth == 0)

    for module, name in ((evaluate, "_call"), (worker, "measure"), (plan, "load_classifier")):
        setattr(module, name, partial(clocked, getattr(module, name)))
    return timed(partial(xaibench.run, suite, out=out, **options))[1], useful


def explain(method: str, **parameters: Any) -> float:
    model = timm.create_model("resnet18").eval()
    explainer = xaibench.Explainer(model, method, features="patch:8", **parameters)
    return timed(partial(explainer, torch.randn(1, 3, 96, 96)))[1]


def command(*words: str | Path) -> float:
    return timed(partial(subprocess.run, words, check=True, capture_output=True))[1]


def overhead(suites: list[str], keep: str | None) -> None:
    heading("Suite", "First run", "Harness", "Unchanged rerun: Python", "CLI", "make")
    for suite in suites:
        with tempfile.TemporaryDirectory() as temporary:
            out = keep or temporary
            (total, useful), (again, _) = (alone(partial(run, suite, out))[0] for _ in range(2))
            by_cli = command(XAIBENCH, "run", suite, "--out", out)
            by_make = command("make", "bench", f"suite={suite}", f"args=--out {out}")
        reruns = (f"{spent:.1f} s, {spent / total:.1%}" for spent in (again, by_cli, by_make))
        row(f"`{suite}`", f"{total:.0f} s", f"{1 - useful / total:.1%}", *reruns)
    heading("Command", "Seconds")
    for word in ("--help", "list"):
        row(f"`xaibench {word}`", f"{command(XAIBENCH, word):.2f}")


def growth(data: str | None) -> None:
    heading("Work", "Seconds", "Peak MiB")
    options = {"methods": "lrp,gradcam", "metrics": [{"name": "fidelity", "steps": 2}], "track": False}
    for samples in (20, 200) if data else ():
        with tempfile.TemporaryDirectory() as out:
            (spent, _), peak = alone(partial(run, "imagenet", out, data=data, samples=samples, **options))
        row(f"lrp, gradcam and fidelity on {samples} images", f"{spent:.3g}", f"{peak:.0f}")
    for method, name, sizes in (("ig", "steps", (32, 1000)), ("lime", "samples", (1000, 10_000))):
        for size in sizes:
            spent, peak = alone(partial(explain, method, **{name: size}))
            row(f"{method}, {size:,} {name}", f"{spent:.3g}", f"{peak:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", default="imagenet,tabular,benzene")
    parser.add_argument("--out", help="a new folder, to keep the suites' results")
    parser.add_argument("--data", help="holds imagenet/, with 200 images or more")
    options = parser.parse_args()
    overhead(list(filter(None, options.suites.split(","))), options.out)
    growth(options.data)


if __name__ == "__main__":
    main()
