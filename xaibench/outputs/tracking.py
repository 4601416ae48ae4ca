"""Publishes stored results to MLflow: one experiment per suite, one run per data set, model and method."""

import json
import logging
import math
import os
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from xaibench.core.digest import digest
from xaibench.harness.result import OVERVIEW, Result
from xaibench.outputs.server import UI_ADDRESS, artifact_uri, follow_move, quiet_mlflow, tracking_uri
from xaibench.outputs.words import as_page


def publish(result: Result, out: Path) -> str:
    """Log what MLflow does not have yet. Returns the link to the runs."""
    quiet_mlflow()
    os.environ.setdefault(
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2"
    )  # the default waits minutes for a dead server
    from mlflow import MlflowClient

    for chatty in ("mlflow", "alembic"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    uri = tracking_uri(out)
    client = MlflowClient(uri)
    follow_move(out)
    experiment = _experiment(client, result.manifest["suite"]["name"], out)
    earlier = _runs_by_cell(client, experiment)
    for facts, board in result.boards():
        for method in result.manifest["suite"]["methods"]:
            cell = digest(facts["dataset"], facts["model"], method["label"])
            _replace_run(client, experiment, cell, earlier.get(cell, []), _content(facts, board, method))
    server = uri.rstrip("/") if uri.startswith("http") else UI_ADDRESS
    server = re.sub(r"//[^/]*@", "//", server)  # never print a password
    return f"{server}/#/experiments/{experiment}/runs?{urlencode(_view(result), quote_via=quote)}"


def _view(result: Result) -> dict[str, str]:
    """The UI's table, best first, and without runs that are not comparable."""
    name, column = next(iter(result.columns.items()))
    view = {
        "workflowType": "machine_learning",
        "orderByKey": f"metrics.`{_key(name)}`",
        "orderByAsc": json.dumps(column.direction == "lower"),
    }
    if len(boards := result.manifest["boards"]) == 1:
        view["searchFilter"] = f"tags.comparable='{boards[0]['comparable']}'"
    return view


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


def _content(facts: dict[str, Any], board: Result, method: dict[str, Any]) -> dict[str, Any]:
    label, suite = method["label"], board.manifest["suite"]
    metrics = []
    for row in board.leaderboard[board.leaderboard["method"] == label].astype({"rank": float}).itertuples():
        figures = {"": row.mean, "_low": row.low, "_high": row.high, "_n": row.n}
        metrics += [(row.metric + suffix, value, 0) for suffix, value in figures.items()]
    for point in board.curves[board.curves["method"] == label].itertuples():
        metrics.append((f"{point.metric}_curve", point.value, point.step))
    if facts["accuracy"] is not None:
        metrics.append(("model_accuracy", facts["accuracy"], 0))
    for name, figures in (facts["quality"] or {}).get("classifiers", {}).items():
        known = (figure for figure in ("accuracy", "auc", "rmse", "r2") if figures.get(figure) is not None)
        metrics += [(f"{name.replace(' ', '_')}_test_{figure}", figures[figure], 0) for figure in known]
    statuses = board.scores.loc[board.scores["method"] == label, "status"]
    parameters: dict[str, Any] = {
        **{name: facts[name] for name in ("dataset", "model", "samples", "features", "baseline", "fill")},
        **{name: facts[name] for name in ("max_tokens", "truncated") if name in facts},
        **{name: suite[name] for name in ("seed", "precision")},
        "method": method["name"],
        **{
            f"method.{k}": v
            for k, v in (method | facts["notes"][label]).items()
            if k not in ("name", "label")
        },
        **{
            f"{m['label']}.{k}": v
            for m in suite["metrics"]
            for k, v in m.items()
            if k not in ("name", "label")
        },
    }
    return {
        "name": label,
        "parameters": {_key(name): str(value)[:6000] for name, value in parameters.items()},
        "metrics": [
            (_key(name), float(value), int(step)) for name, value, step in metrics if math.isfinite(value)
        ],
        "tags": {
            "comparable": facts["comparable"],
            "hardware": board.manifest["hardware"],
            "flag": board.leaderboard.loc[board.leaderboard["method"] == label, "flag"].iloc[0],
            "status": "; ".join(statuses.unique())[:5000],
        },
        "dataset": (facts["dataset"], facts["data_hash"]),
        "files": dict(_files(facts, board, label)),
        "failed": bool(statuses.str.startswith("failed").any()),
    }


def _files(facts: dict[str, Any], board: Result, label: str) -> Iterator[tuple[str, bytes]]:
    for folder, owner in (("inputs", ""), ("heatmaps", label)):
        for index, sample in enumerate(board.pictured):
            if isinstance(picture := board.picture(owner, sample), bytes):
                yield f"{folder}/{index}.png", picture
            elif picture:
                yield f"{folder}/{index}.html", as_page(picture)
    if isinstance(overview := board.picture(label, OVERVIEW), bytes):
        yield "heatmaps/beeswarm.png", overview
    if facts["quality"]:
        yield "model_quality.json", json.dumps(facts["quality"], indent=1).encode()


def _replace_run(
    client: Any, experiment: str, cell: str, earlier: list[Any], content: dict[str, Any]
) -> None:
    """A superseded run is only marked deleted, so MLflow can restore it."""
    version = digest(content)
    same = [run for run in earlier if run.data.tags.get("xaibench.content") == version][:1]
    if not same:
        run = client.create_run(
            experiment, tags={"xaibench.cell": cell, **content["tags"]}, run_name=content["name"]
        )
        _log(client, run.info.run_id, content)
        client.set_tag(run.info.run_id, "xaibench.content", version)  # last: without it a run is incomplete
    for run in earlier:
        if run not in same:
            client.delete_run(run.info.run_id)


def _log(client: Any, run: str, content: dict[str, Any]) -> None:
    from mlflow.entities import Dataset, DatasetInput, Metric, Param

    now = int(time.time() * 1000)
    metrics = [Metric(name, value, now, step) for name, value, step in content["metrics"]]
    client.log_batch(run, metrics=metrics, params=[Param(*pair) for pair in content["parameters"].items()])
    client.log_inputs(run, [DatasetInput(Dataset(*content["dataset"], "code", json.dumps({"tags": {}})))])
    with tempfile.TemporaryDirectory() as folder:
        for name, data in content["files"].items():
            (Path(folder) / name).parent.mkdir(exist_ok=True)
            (Path(folder) / name).write_bytes(data)
        client.log_artifacts(run, folder)
    client.set_terminated(run, "FAILED" if content["failed"] else "FINISHED")


def _key(name: str) -> str:
    """MLflow refuses most punctuation in keys, and anything that looks like a path."""
    return re.sub(r"[^\w .-]|^\.", "_", name)[:250]
