"""Publishes stored results to MLflow, as one experiment per suite."""

import gc
import json
import logging
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from xaibench.harness.results.store import locked
from xaibench.outputs.result import Result
from xaibench.outputs.runs import NOWHERE, PLACE, Run, method_runs, summary_run, table_view
from xaibench.outputs.server import UI_ADDRESS, artifact_uri, follow_move, quiet_mlflow, tracking_uri


@contextmanager
def _without_old_objects() -> Iterator[None]:
    """MLflow makes much garbage, and each collection of it would visit all of PyTorch's objects too."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def publish(result: Result, out: Path) -> str:
    """Log what MLflow does not have yet. Returns the link to the runs."""
    # A folder that cannot be written can still be published to a server.
    with locked(out) if os.access(out, os.W_OK) else nullcontext(), _without_old_objects():
        return _publish(result, out, _client(out))


def _client(out: Path) -> Any:
    quiet_mlflow()
    os.environ.setdefault(
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2"
    )  # the default waits minutes for a dead server
    from mlflow import MlflowClient

    for chatty in ("mlflow", "alembic"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    store, unfinished = out / "mlflow.db", out / ".mlflow-unfinished"
    if os.environ.get("MLFLOW_TRACKING_URI") or (store.exists() and not unfinished.exists()):
        return MlflowClient(tracking_uri(out))
    # MLflow cannot open a store whose making was cut short. It holds no runs yet.
    unfinished.touch()
    for file in (store, out / "mlflow.db-journal"):
        file.unlink(missing_ok=True)
    client = MlflowClient(tracking_uri(out))
    unfinished.unlink()
    return client


def _publish(result: Result, out: Path, client: Any) -> str:
    uri = tracking_uri(out)
    follow_move(out)
    experiment = _experiment(client, result.manifest["suite"]["name"], out)
    earlier = _runs_by_cell(client, experiment)
    server = uri.rstrip("/") if uri.startswith("http") else UI_ADDRESS
    server = re.sub(r"//[^/]*@", "//", server)  # never print a password
    boards = result.manifest["boards"]

    def link(name: str, shown: list[dict[str, Any]], condition: str) -> str:
        """The UI takes a table's columns only from a view that the experiment holds."""
        client.set_experiment_tag(
            experiment, f"mlflow.sharedViewState.{name}", json.dumps(table_view(result, shown, condition))
        )
        return f"#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={name}"

    latest = f"tags.`{PLACE}` != '{NOWHERE}'"
    links = [
        link(f"board-{at}", [facts], f"{latest} and tags.comparable = '{facts['comparable']}'")
        for at, facts in enumerate(boards, 1)
    ]
    for place, run in enumerate([summary_run(result, links), *method_runs(result)]):
        _replace_run(client, experiment, earlier.pop(run.cell, []), run, f"{place:05}")
    # Runs of methods or boards that this result lacks stay, but its links leave them out.
    for old in (old for cell, olds in earlier.items() for old in olds if cell):
        _place(client, old, NOWHERE)
    return f"{server}/{link('leaderboard', boards, latest)}"


def _experiment(client: Any, name: str, out: Path) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        # Left to itself, an embedded store puts artifacts under the working directory.
        location = None if client.tracking_uri.startswith(("http", "databricks")) else artifact_uri(out)
        return client.create_experiment(name, location, {"mlflow.experimentKind": "custom_model_development"})
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


def _runs_by_cell(client: Any, experiment: str) -> dict[str, list[Any]]:
    runs: dict[str, list[Any]] = {}
    token = None
    while True:
        page = client.search_runs([experiment], page_token=token)
        for run in page:
            runs.setdefault(run.data.tags.get("xaibench.cell", ""), []).append(run)
        if not (token := page.token):
            return runs


def _replace_run(client: Any, experiment: str, earlier: list[Any], run: Run, place: str) -> None:
    """A superseded run is only marked deleted, so MLflow can restore it."""
    same = next((old for old in earlier if old.data.tags.get("xaibench.content") == run.version), None)
    if same:
        _place(client, same, place)
    else:
        tags = {"xaibench.cell": run.cell, PLACE: place, **run.tags}
        created = client.create_run(experiment, tags=tags, run_name=run.name).info
        _log(client, created, run)
        # Last: without it, a run is incomplete.
        client.set_tag(created.run_id, "xaibench.content", run.version)
    for old in (old for old in earlier if old is not same):
        client.delete_run(old.info.run_id)


def _place(client: Any, old: Any, place: str) -> None:
    if old.data.tags.get(PLACE) != place:
        client.set_tag(old.info.run_id, PLACE, place)


def _log(client: Any, created: Any, run: Run) -> None:
    """The metrics come last, since the other calls read back all that the run holds."""
    from mlflow.entities import Dataset, DatasetInput, Metric, Param
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    run_id = created.run_id
    with tempfile.TemporaryDirectory() as folder:
        for name, data in run.files.items():
            (Path(folder) / name).parent.mkdir(exist_ok=True)
            (Path(folder) / name).write_bytes(data)
        # `client.log_artifacts` would first fetch the run, for this address.
        get_artifact_repository(created.artifact_uri, tracking_uri=client.tracking_uri).log_artifacts(folder)
    if run.dataset:
        client.log_inputs(run_id, [DatasetInput(Dataset(*run.dataset, "code", json.dumps({"tags": {}})))])
    status = "FAILED" if run.failed else "FINISHED"
    client.set_terminated(run_id, status, created.start_time + round(1000 * run.seconds))
    now = int(time.time() * 1000)
    metrics = [Metric(name, value, now, step) for name, value, step in run.metrics]
    client.log_batch(run_id, metrics=metrics, params=[Param(*pair) for pair in run.parameters.items()])
