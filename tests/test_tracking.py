"""Against real MLflow: the embedded store, and a server on this machine."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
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
    return client, {run.info.run_name: run for run in runs if run.info.run_name != "summary"}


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
    assert ig.data.metrics["fidelity_rank"] == row["rank"] and ig.data.params["hardware"]
    (summary,) = client.search_runs([ig.info.experiment_id], "run_name = 'summary'")
    assert {"report.html", "leaderboard.csv"} <= {
        file.path for file in client.list_artifacts(summary.info.run_id)
    }
    assert "Best on fidelity" in summary.data.tags["mlflow.note.content"]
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


def test_runs_that_are_not_comparable_look_different_and_the_link_leaves_them_out(suite):
    xaibench.run(suite, methods="ig", samples=3)
    xaibench.run(suite, methods="lrp")
    client, runs = runs_in(embedded())
    shown = {name: run.inputs.dataset_inputs[0].dataset for name, run in runs.items()}
    assert (
        "3 samples" in shown["ig"].name
        and shown["ig"].digest != shown["lrp"].digest == shown["random"].digest
    )
    experiment = client.get_experiment_by_name("tiny")
    view = json.loads(experiment.tags["mlflow.sharedViewState.leaderboard"])
    found = client.search_runs([experiment.experiment_id], view["searchFilter"])
    assert {run.info.run_name for run in found} == {"lrp", "random", "summary"}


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


def test_a_browser_finds_the_runs_at_the_printed_link_and_compares_two(suite, page, command, monkeypatch):
    from playwright.sync_api import expect

    address = f"http://127.0.0.1:{(port := free_port())}"
    server = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    settings = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(
        [*server, "--backend-store-uri", "sqlite:///server.db"],
        env=settings,
        stderr=subprocess.PIPE,
        text=True,
    ) as mlflow:
        try:
            assert any("startup complete" in line for line in mlflow.stderr)
            threading.Thread(target=mlflow.stderr.read, daemon=True).start()
            monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
            status, output = command("run", suite)
            assert status == 0
            page.goto(re.search(r"MLflow: (\S+)", output)[1])
            board = xaibench.Result.load("results/tiny").leaderboard.query("metric == 'fidelity'")
            best_first = board.sort_values("mean", ascending=False)["method"].tolist()
            for at, method in enumerate(best_first):
                expect(
                    page.locator(f'[row-index="{at}"]').get_by_role("link", name=method, exact=True)
                ).to_be_visible(timeout=60_000)
            expect(page.get_by_text("fidelity_rank")).to_be_visible()
            for at in range(2):
                page.locator(f'[row-index="{at}"] input[type=checkbox]').first.check()
            page.get_by_role("button", name="Compare", exact=True).click()
            expect(page.get_by_text("Comparing 2 Runs").first).to_be_visible(timeout=60_000)
            expect(page.get_by_role("row").filter(has_text="Run Name").first).to_contain_text(best_first[1])
        finally:
            mlflow.terminate()
