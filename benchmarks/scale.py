"""Time and memory of a run with very many samples, on a model so small that only the harness counts."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import torch
from torch import nn

import xaibench
from benchmarks.harness import alone
from benchmarks.timing import heading, row, timed
from xaibench.core import caches

SUITE = """
datasets: [{name: noise, count: %d}]
models: [tiny]
methods:  # 20, with the control
  - saliency
  - input_x_gradient
  - guided_backprop
  - deconvnet
  - deeplift
  - lrp
  - occlusion
  - {name: ig, steps: [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16]}
metrics: [fidelity, sparsity]
"""


@xaibench.dataset("noise")
def noise(*, count: int) -> list[xaibench.Sample]:
    return [xaibench.Sample(f"sample-{at:06}", x, at % 3) for at, x in enumerate(torch.randn(count, 12))]


@xaibench.model("tiny")
def tiny() -> nn.Module:
    return nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 3))


def run(out: Path) -> tuple[float, int]:
    result, spent = timed(partial(xaibench.run, out / "scale.yaml", out=out))
    assert result.link and not result.failed
    return spent, len(result.compact_scores)


def report(out: Path) -> tuple[float, int]:
    result, spent = timed(partial(xaibench.Result.load, out / "scale"))
    return spent + timed(partial(result.write_views, out / "scale"))[1], len(result.compact_scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", nargs="*", type=int, default=[500, 50_000])
    heading("Samples", "Scores", "First run", "Rerun: rank, report, publish", "Report alone", "Cache")
    for samples in parser.parse_args().samples:
        with tempfile.TemporaryDirectory() as folder:
            (out := Path(folder)).joinpath("scale.yaml").write_text(SUITE % samples)
            measured = [alone(partial(run, out))]
            (out / "mlflow.db").unlink()  # so that all is published again
            measured += [alone(partial(work, out)) for work in (run, report)]
            size = sum(cached.size for cached in caches.contents(out / caches.RESULTS))
        figures = (f"{spent:.0f} s, {peak:,.0f} MiB" for (spent, _), peak in measured)
        row(f"{samples:,}", f"{measured[0][0][1]:,}", *figures, f"{size / 2**20:,.0f} MiB")


if __name__ == "__main__":
    main()
