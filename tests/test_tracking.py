"""Against real MLflow: the embedded store, and a server on this machine."""

import os
import shutil
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

import xaibench
from tests.conftest import edit


def runs_in(uri):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    assert len({run.info.run_name for run in runs}) == len(runs)
    return client, {run.info.run_name: run for run in runs}


def embedded(out="results"):
    return f"sqlite:///{Path(out).resolve()}/mlflow.db"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def test_each_method_gets_one_run_and_a_rerun_adds_none(suite):
    result = xaibench.run(suite)
    client, runs = runs_in(embedded())
    assert set(runs) == {"lrp", "ig", "random"}
    assert len({frozenset(run.data.metrics) for run in runs.values()}) == 1
    ig = runs["ig"]
    row = result.leaderboard.query("method == 'ig' and metric == 'fidelity'").iloc[0]
    logged = [ig.data.metrics[f"fidelity{suffix}"] for suffix in ("", "_low", "_high", "_n")]
    assert logged == pytest.approx([row["mean"], row["low"], row["high"], 6])
    assert (
        ig.data.params["method.steps"] == "4"
        and runs["lrp"].data.params["method.composite"] == "strong_gamma"
    )
    assert [point.step for point in client.get_metric_history(ig.info.run_id, "deletion_curve")] == list(
        range(17)
    )
    assert len(client.list_artifacts(ig.info.run_id, "heatmaps")) == 4
    assert [path.name for path in Path().iterdir() if path.name.startswith("ml")] == []

    def ids():
        return {name: run.info.run_id for name, run in runs_in(embedded())[1].items()}

    first = ids()
    xaibench.run(suite)
    xaibench.publish("results")
    assert ids() == first
    edit(suite, "steps: 4", "steps: 5")
    xaibench.run(suite)
    assert [name for name, run in ids().items() if run != first[name]] == ["ig"]


def test_pictures_follow_a_moved_results_folder(suite):
    xaibench.run(suite, methods="random", out="before")
    shutil.move("before", "after move")
    xaibench.run(suite, methods="saliency", out="after move")
    client, runs = runs_in(embedded("after move"))
    assert [len(client.list_artifacts(run.info.run_id, "heatmaps")) for run in runs.values()] == [4, 4]
    assert not Path("before").exists()


def test_a_dead_server_loses_nothing_and_the_ui_serves_what_is_published_later(suite, command, monkeypatch):
    address = f"http://127.0.0.1:{(port := free_port())}"
    with monkeypatch.context() as patched:
        patched.setenv("MLFLOW_TRACKING_URI", address)
        patched.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        status, output = command("run", suite)
    assert status == 1 and "xaibench publish results/tiny" in output

    shutil.move("results", "moved")
    assert command("publish", "moved/tiny")[0] == 0
    arguments = [sys.executable, "-m", "xaibench", "ui", "--out", "moved", "--port", str(port)]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, text=True, env={**os.environ, "BROWSER": "true"}
    ) as ui:
        try:
            assert any(address in line for line in ui.stdout)
            run = runs_in(address)[1]["lrp"].info.run_id
            with urllib.request.urlopen(f"{address}/get-artifact?path=heatmaps/0.png&run_uuid={run}") as page:
                assert page.read(4) == b"\x89PNG"
            monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
            assert xaibench.run(suite, methods=["saliency"]).link.startswith(address)
            assert set(runs_in(address)[1]) == {"lrp", "ig", "saliency", "random"}
        finally:
            ui.terminate()
