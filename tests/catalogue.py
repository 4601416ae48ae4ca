"""Runs every method and metric on every modality. `python -m tests.catalogue` writes the manual's tables."""

import re
import tempfile
from pathlib import Path

import pandas as pd
from ruamel.yaml import YAML

import xaibench
from xaibench.core.registry import REGISTRY

DOCS = Path(__file__).parents[1] / "docs"
TEXT_MODEL = {"width": 16, "layers": 1, "epochs": 3}
# Generated tasks have labels, marks and a training split, so nothing is ruled out by the data.
BOARDS = {
    "images": ({"name": "planted_cue", "size": 600, "features": "patch:11"}, ["convnet"]),
    "texts": (
        {"name": "keywords", "size": 600},
        [{"name": "cnn", **TEXT_MODEL}, {"name": "transformer", **TEXT_MODEL}],
    ),
    "graphs": ("few_molecules", [{"name": "gcn", "widths": [16, 16], "epochs": 8, "learning_rate": 0.02}]),
    "tables": ({"name": "known_terms", "size": 300}, ["mlp", {"name": "gbm", "trees": 10}]),
    "several inputs": (
        {"name": "shape_questions", "size": 300, "features": "patch:16"},
        [{"name": "answerer", "epochs": 3}],
    ),
}
QUICKER = {
    "shapley_regression": {"fits": 10},
    "pyg_gnn_explainer": {"epochs": 5},
    "erasure_dqn": {"rounds": 3},
    "word_information": {"steps": 2},
    "runtime": {"repeats": 1},
    **{name: {"samples": 64} for name in ("lime", "rise", "shap_partition")},
    "shap_kernel": {"samples": 128},
}
_TABLE = re.compile(r"(<!-- (method|metric)s: ([\w ]+) -->\n)(?:\|.*\n)*")


def few_molecules():
    return REGISTRY["dataset", "benzene"].function()[:300]


def names(kind):
    _ = xaibench.Explainer  # registers the built-ins
    return [name for (own, name), entry in REGISTRY.items() if own == kind and not entry.source]


def statuses(modality):
    """A row per score of each method, and of each metric, with its `kind`, `name`, `value` and `status`."""
    dataset, models = BOARDS[modality]
    xaibench.dataset("few_molecules")(few_molecules)
    entries = {
        kind: [{"name": name, **QUICKER.get(name, {})} for name in names(kind)]
        for kind in ("method", "metric")
    }
    common = {"datasets": [dataset], "models": models, "samples": 4, "background": 12, "control": False}
    with tempfile.TemporaryDirectory() as folder:

        def scores(**keys):
            YAML().dump(common | keys, suite := Path(folder, "matrix.yaml"))
            return xaibench.run(suite, out=folder, track=False).scores

        methods = scores(methods=entries["method"], metrics=["complexity"])
        metrics = scores(methods=["occlusion"], metrics=entries["metric"])
    owners = {column: name for name in names("metric") for column in REGISTRY["metric", name].columns}
    return pd.concat(
        [
            methods.assign(kind="method", name=methods["method"]),
            metrics.assign(kind="metric", name=metrics["metric"].map(owners)),
        ]
    )


def working(found):
    return set(map(tuple, found.loc[found["value"].notna(), ["kind", "name"]].to_numpy()))


def documented(page):
    """The modalities that the page's tables give for each method or metric."""
    rows = [
        (table[2], row.split(" | ")) for table in _TABLE.finditer(page) for row in table[0].splitlines()[3:]
    ]
    return {
        (kind, cells[0].strip("|` ")): [*BOARDS] if cells[-1] == "all |" else cells[-1][:-2].split(", ")
        for kind, cells in rows
    }


def with_tables(page, runs_on):
    def table(found):
        rows = [_row(REGISTRY[found[2], name], runs_on) for name in found[3].split()]
        header = (
            ["Method", "Computes", "Parameters", "Source", "Runs on"]
            if found[2] == "method"
            else ["Metric", "Columns", "Definition", "Parameters", "Source", "Runs on"]
        )
        lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in [header, *rows]]
        lines.insert(1, " | ".join(["---"] * len(header)))
        return found[1] + "".join(f"| {line} |\n" for line in lines)

    return _TABLE.sub(table, page)


def _row(entry, runs_on):
    modalities = runs_on.get((entry.kind, entry.name), [])
    summary = " ".join(entry.function.__doc__.partition("\n\n")[0].split()).removesuffix(".")
    parameters = ", ".join(
        f"`{name}`" if own.default in (None, []) else f"`{name}={own.default}`"
        for name, own in entry.parameters.items()
    )
    arrows = {"higher": " ↑", "lower": " ↓", None: ""}
    columns = ", ".join(f"`{name}`{arrows[column.direction]}" for name, column in entry.columns.items())
    where = "all" if modalities == [*BOARDS] else ", ".join(modalities)
    return [f"`{entry.name}`", *[columns] * bool(columns), summary, parameters, entry.paper, where]


if __name__ == "__main__":
    found = {modality: working(statuses(modality)) for modality in BOARDS}
    runs_on = {key: [name for name in BOARDS if key in found[name]] for key in set().union(*found.values())}
    for file in (DOCS / "methods.md", DOCS / "metrics.md"):
        file.write_text(with_tables(file.read_text(), runs_on))
