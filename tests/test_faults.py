"""Runs that are stopped, run out of room or meet, and plugins that misbehave."""

import errno
import os
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
import torch
from mlflow import MlflowClient

import xaibench
from tests.networks import residual, statuses, values

ROOT = Path(__file__).parents[1]
ROWS = """\
import os, signal, torch, xaibench
from pathlib import Path
from tests.networks import mlp

xaibench.model("net")(lambda: mlp())


@xaibench.dataset("rows")
def rows():
    return [xaibench.Sample(i, torch.randn(6), i % 2) for i in range(300)]


@xaibench.method("logged")
def logged(probe):
    with open("calls.txt", "a") as log:
        log.write("x" * len(probe))
    if Path("signal.txt").exists() and Path("calls.txt").stat().st_size > 150:
        os.kill(os.getpid(), int(Path("signal.txt").read_text()))
    return probe.x * probe.gradient()
"""


@pytest.fixture
def rows(tmp_path):
    """A suite of five shards."""
    (tmp_path / "rows.py").write_text(ROWS)
    (tmp_path / "rows.yaml").write_text(
        "datasets: [rows]\nmodels: [net]\nmethods: [logged, smoothgrad]\n"
        "metrics: [fidelity]\nplugins: [rows.py]"
    )
    return tmp_path / "rows.yaml"


def run(suite, **options):
    return xaibench.run(suite, track=False, **options)


def assert_same(first, second):
    for table in ("scores", "leaderboard", "residuals", "curves", "predictions", "pictures"):
        pd.testing.assert_frame_equal(getattr(first, table), getattr(second, table), atol=1e-6)


def runs_in(out):
    client = MlflowClient(f"sqlite:///{Path(out).resolve()}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("rows").experiment_id])
    return sorted((run.info.run_name, run.info.status, sorted(run.data.metrics)) for run in runs)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_runs_killed_at_random_moments_resume_to_the_same_result_and_runs_can_share_a_folder(rows):
    command = [sys.executable, "-m", "tests.killing", rows, os.environ.get("XAIBENCH_KILLS", "10")]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}, check=True)
    whole, killed = xaibench.Result.load("whole/rows"), list(Path().glob("killed-*"))
    assert len(killed) >= 3 and len(runs_in("whole")) == 4
    for out in killed:
        assert_same(xaibench.Result.load(out / "rows"), whole)
        assert runs_in(out) == runs_in("whole") and not (out / "rows/earlier").exists()
    kept = [xaibench.Result.load(manifest.parent) for manifest in Path("together").rglob("manifest.json")]
    assert {len(result.predictions) for result in kept} == {3, 300}
    for result in kept:
        assert len(result.scores) == 9 * len(result.predictions) == 9 * result.leaderboard["n"].max()
    assert_same(max(kept, key=lambda result: len(result.scores)), whole)
    assert runs_in("together") == runs_in("whole")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_says_how_to_resume_and_keeps_its_work(rows, command, stop):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
    Path("signal.txt").write_text(str(int(stop)))
    status, output = command("run", rows, "--no-track")
    assert status == 130 and f"same command:\n  xaibench run {rows} --no-track" in output
    assert len(Path("calls.txt").read_text()) == 3 * 64
    Path("signal.txt").unlink()
    resumed = run(rows)
    assert 300 - 2 * 64 <= len(Path("calls.txt").read_text()) - 3 * 64 <= 300 - 2 * 64 + 2  # 2 worst pictures
    assert_same(resumed, run(rows, out="fresh"))


def test_whenever_the_disk_fills_nothing_is_lost_and_the_same_command_finishes(rows, command, monkeypatch):
    small, expected, operations = run(rows, samples=3), run(rows, samples=8, out="fresh"), None

    def filling(operation):
        def attempt(path, target):
            if operations and next(operations) >= 0:
                raise OSError(errno.ENOSPC, "No space left on device")
            return operation(path, target)

        return attempt

    for name in ("replace", "rename"):
        monkeypatch.setattr(Path, name, filling(getattr(Path, name)))
    for room in range(1, 40, 2):
        operations = count(-room)
        status, output = command("run", rows, "--no-track", "--samples", 8)
        kept = [
            xaibench.Result.load(file.parent) for file in Path("results/rows").glob("[!.]*/*/manifest.json")
        ]
        assert (kept[0] if kept else xaibench.Result.load("results/rows")).scores.equals(small.scores)
        if status == 0:
            break
        assert status == 1 and "The disk is full" in output
    assert room > 9 and status == 0 and not list(Path("results").rglob("*.tmp"))
    assert_same(xaibench.Result.load("results/rows"), expected)


def test_a_store_whose_making_was_cut_short_is_made_again(rows, monkeypatch):
    def half_made(uri):
        Path("results/mlflow.db").write_bytes(b"SQLite format 3\0")
        raise OSError

    with monkeypatch.context() as broken:
        broken.setattr("mlflow.MlflowClient", half_made)
        assert xaibench.run(rows, samples=2).link is None
    assert xaibench.run(rows, samples=2).link and len(runs_in("results")) == 4


def test_other_settings_keep_the_earlier_result_once(rows, capsys):
    first = run(rows, samples=4)
    report = Path("results/rows/report.html").read_text()
    for _ in range(2):
        run(rows, samples=5)
    (earlier,) = Path("results/rows/earlier").iterdir()
    assert capsys.readouterr().err.count(f"kept in {earlier}") == 1
    assert xaibench.Result.load(earlier).scores.equals(first.scores)
    assert (earlier / "report.html").read_text() == report
    run(rows, samples=4), run(rows, samples=5)
    assert len(list(earlier.parent.iterdir())) == 2
    assert xaibench.publish(earlier) and Path("results/mlflow.db").exists()


def test_a_long_run_merges_its_cache_files(rows, monkeypatch):
    monkeypatch.setattr("xaibench.harness.running.sweep.SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr("xaibench.harness.running.shelf.MERGED_AT_ONCE", 4)
    monkeypatch.setattr("xaibench.harness.running.shelf.PAGE_BYTES", 2000)
    first = run(rows)
    files = sorted(len(list(shelf.iterdir())) for shelf in Path("results/.cache").glob("*/"))
    assert files.count(2) >= 10 and files[-1] < 5  # of 5 shards, for predictions, maps, checks and scores
    calls, again = Path("calls.txt").read_text(), run(rows)
    assert_same(again, first)
    assert again.manifest["boards"][0]["computed"] == []
    more = run(rows, metrics=[{"name": "fidelity", "steps": 3}])
    assert Path("calls.txt").read_text() == calls  # from the stored maps
    assert_same(more, run(rows, metrics=[{"name": "fidelity", "steps": 3}], out="fresh"))


def test_the_cache_shows_its_size_and_prunes_what_is_idle(rows, command):
    run(rows, samples=4)
    for shelf in Path("results/.cache").glob("*/"):
        os.utime(shelf, (time.time() - 9 * 86_400,) * 2)
    run(rows, samples=4, methods="smoothgrad")
    size = sum(file.stat().st_size for file in Path("results/.cache").glob("*/*"))
    status, output = command("cache")
    assert (
        status == 0
        and f"{size / 1000:.1f} kB" in output
        and "--prune 7" in output
        and "30" not in output.split()
    )
    assert command("cache", "--prune", 7)[0] == 0
    assert run(rows, samples=4).manifest["boards"][0]["computed"] == ["logged"]
    assert "pictures: 0 bytes" in command("cache", "--prune", 0)[1]
    assert len(xaibench.Result.load("results/rows").predictions) == 4


def test_damaged_files_of_a_trained_model_are_made_again(tmp_path):
    (tmp_path / "suite.yaml").write_text(
        "datasets: [breast_cancer]\nmodels: [mlp]\nmethods: [saliency]\nmetrics: [sparsity]\nsamples: 3"
    )
    first, files = run("suite.yaml"), [file for file in Path("cache").rglob("*") if file.is_file()]
    assert {file.suffix for file in files} == {".json", ".safetensors"}
    for file in files:
        file.write_bytes(file.read_bytes()[:50])
    again = run("suite.yaml", out="fresh")
    assert again.scores.equals(first.scores) and again.manifest["boards"] == first.manifest["boards"]


def scale_weights(module):
    for parameter in module.parameters():
        parameter.data.mul_(-2)


def ask_about_another_input(probe):
    probe.x.mul_(5)
    probe.baseline.add_(1)
    xaibench.core.registry.REGISTRY["metric", "fidelity"].function(probe, probe.pool(probe.x))


def hook_then_prepare(probe):
    probe.model.module.model.head.register_forward_hook(lambda _, x, logits: -logits)
    probe.gradient()


HARM = {
    "input": ask_about_another_input,
    "background": lambda probe: probe.background.zero_(),
    "weights": lambda probe: scale_weights(probe.module),
    "weights and an error": lambda probe: scale_weights(probe.module) + 1,
    "own weights": lambda probe: (scale_weights(probe.model.module), probe.gradient()),
    "mode": lambda probe: probe.model.module.train()(probe.x, {}),
    "copy's mode": lambda probe: probe.module.train()(probe.x),
    "hook": hook_then_prepare,
    "torch": lambda probe: (torch.set_default_dtype(torch.float64), torch.set_grad_enabled(False)),
}


@pytest.mark.parametrize("kind", ["method", "metric"])
def test_a_plugin_that_does_harm_spoils_only_its_own_cells(images, kind):
    def compare(methods=(), metrics=()):
        methods = [*methods, "saliency", "captum_saliency", "deep_shap"]
        metrics = [*metrics, {"name": "fidelity", "steps": 2}]
        settings = {"features": "patch:8", "background": images.flip(0), "control": False}
        return xaibench.compare(residual(), images, methods, metrics, **settings)

    clean = compare().scores
    for name, harm in HARM.items():
        if kind == "method":
            xaibench.method("rogue")(lambda probe, harm=harm: (harm(probe), probe.x.float())[1])
        else:
            xaibench.metric("rogue")(lambda probe, scores, harm=harm: (harm(probe), scores.zero_()[:, 0])[1])
        scores = compare(**{f"{kind}s": ["rogue"]}).scores
        others = scores[scores[kind] != "rogue"].reset_index(drop=True)
        pd.testing.assert_frame_equal(others, clean, atol=1e-6, obj=name)
        own = scores.loc[scores[kind] == "rogue", "status"]
        assert own.str.startswith("failed").all() == ("weights" in name), name
    assert torch.is_grad_enabled() and torch.get_default_dtype() == torch.float32


def test_a_plugin_that_hangs_fails_alone_and_is_given_up(cnn):
    calls, images = [], torch.randn(8, 3, 16, 16)

    @xaibench.method("stuck")
    def stuck(probe):
        calls.append(len(probe))
        while "0" not in probe.batch.ids or len(probe) > 1:
            try:  # noqa: SIM105
                time.sleep(60)
            except Exception:
                pass
        return probe.x

    result = xaibench.compare(cnn, images, [{"name": "stuck", "timeout": 0.1}, "saliency"], ["fidelity"])
    late = "failed: TimeoutError: stuck passed its `timeout` of 0.1 s"
    assert statuses(result, "stuck", "fidelity") == ["ok", *[late] * 7] and calls == [8, 1, 1, 1, 1]
    assert statuses(result, "saliency", "fidelity") == ["ok"] * 8
    assert signal.getitimer(signal.ITIMER_REAL)[0] == 0


def test_plugins_have_a_limit_by_default_and_a_metric_is_not_blamed_for_its_method(cnn, images, monkeypatch):
    monkeypatch.setattr("xaibench.harness.scoring.deadline.PLUGIN_SECONDS", 0.3)
    xaibench.method("slow")(lambda probe: time.sleep(0.4) or probe.x)
    xaibench.metric("again")(lambda probe, scores, explain: explain(probe).sum(1))
    xaibench.metric("stuck")(lambda probe, scores: time.sleep(60))
    result = xaibench.compare(
        cnn, images[:1], [{"name": "slow", "timeout": 9}], ["again", "stuck"], control=False
    )
    assert values(result, "slow", "again") == pytest.approx([float(images[0].sum())], rel=1e-4)
    assert "stuck passed its `timeout` of 0.3 s" in statuses(result, "slow", "stuck")[0]
