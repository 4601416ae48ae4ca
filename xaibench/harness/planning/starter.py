"""Writes a first suite for a user's model and data."""

import inspect
import io
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML

from xaibench.core.files import replacing
from xaibench.core.registry import REGISTRY
from xaibench.errors import InputError
from xaibench.harness.planning.adhoc import file_entry
from xaibench.harness.settings.plugins import plugin_scope
from xaibench.harness.settings.suite import build_suite
from xaibench.harness.settings.validation import Place
from xaibench.modalities.records import plain
from xaibench.modalities.table.files import find_column, read_cells

if TYPE_CHECKING:
    import pandas as pd

LABEL_NAMES = ("label", "labels", "class", "target", "y")
MOST_CLASSES = 20
IMAGENET = {"resize": 256, "crop": 224, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_COMMON = ["ig", "lrp", "deeplift", "saliency", "occlusion", {"name": "lime", "samples": 300}]
_BY_READER: dict[str, tuple[int, list[Any], str]] = {  # samples, methods, and a second fill
    "image_folder": (16, [*_COMMON, "gradcam"], "blur"),
    "text_file": (32, [*_COMMON, "attention_rollout"], "delete"),
    **dict.fromkeys(["smiles_file", "tu_dataset"], (100, [*_COMMON, "gradcam", "contrastive_eb"], "delete")),
    "table_file": (100, [*_COMMON, "shapley_sampling", "shap_tree"], "shuffle"),
}


def write_starter(
    file: Path, model: dict[str, Any], data: Path, column: str | None = None, label_column: str | None = None
) -> str:
    """`model` is a suite's entry; its paths start from the working folder. Returns the suite's text."""
    if file.exists():
        raise InputError(f"{file} exists already; name another file with --out")
    dataset = _dataset(data, column, label_column)
    samples, methods, fill = _BY_READER[dataset["name"]]
    home, is_image = file.absolute().parent, dataset["name"] == "image_folder"
    dataset["path"], model = _relative(data, home), _moved(model, home)
    suite = {
        "datasets": [dataset],
        "samples": samples,
        **({"features": "slic:100"} if is_image else {}),
        "methods": methods,
        "metrics": [
            "fidelity",
            {"name": "fidelity", "fill": fill, "label": f"fidelity-{fill}"},
            {"name": "sanity", "samples": 8},
            {"name": "runtime", "samples": 3},
        ],
    }
    with plugin_scope() as files:
        checked = build_suite({"models": [model], **suite}, Place(file=file), file.stem, files)
        is_class = inspect.isclass(checked.models[0].entry.function)
    if is_class and "checkpoint" not in model:
        raise InputError(f"{model['name']} is a class, so its weights would be random; pass --checkpoint")
    text = _written(model, suite, IMAGENET if is_class and is_image and "preprocess" not in model else None)
    with replacing(file) as temporary:
        temporary.write_text(text, encoding="utf-8")
    return text


def _written(model: dict[str, Any], suite: dict[str, Any], preprocess: object = None) -> str:
    lines = [f"{key}: {_inline(value)}" for key, value in model.items()]
    if preprocess:
        lines.append(f"preprocess: {_inline(preprocess)}  # a guess: make it as in training")
    rest = [f"{key}: {_inline(value)}" for key, value in suite.items() if key != "metrics"]
    metrics = [f"  - {_inline(metric)}" for metric in suite["metrics"]]
    return "\n".join(["models:", "  - " + "\n    ".join(lines), *rest, "metrics:", *metrics, ""])


def _inline(value: object) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.default_flow_style, writer.width, writer.sort_base_mapping_type_on_output = True, 10**6, False  # type: ignore[assignment]
    writer.dump({"k": value}, text)
    return text.getvalue().strip().removeprefix("{k: ").removesuffix("}")


def _relative(path: str | Path, home: Path) -> str:
    return Path(os.path.relpath(Path(path).expanduser().resolve(), home.resolve())).as_posix()


def _moved(model: dict[str, Any], home: Path) -> dict[str, Any]:
    """The entry as a suite in `home` must write it."""

    def moved(key: str, value: Any) -> Any:
        if key == "checkpoint" and isinstance(value, str | Path):
            return _relative(value, home)
        if key in ("name", "preprocess") and isinstance(value, str):
            file, _, name = value.rpartition(":")
            if file.endswith(".py"):
                return f"{_relative(file, home)}:{name}"
            if (
                Path(folder := value.removeprefix("hf:"), "config.json").is_file()
                and ("model", value) not in REGISTRY
            ):
                return f"hf:./{_relative(folder, home)}"
        return value

    if not isinstance(model.get("name"), str):
        raise InputError("the model's entry needs a `name`")
    return {key: moved(key, value) for key, value in model.items()}


def _dataset(data: Path, column: str | None, label_column: str | None) -> dict[str, Any]:
    if not data.exists():
        raise InputError(f"there is no file or folder {data}")
    if data.is_dir():
        return {"name": "image_folder", "path": data}
    if {".zip", ".smi", ".jsonl", ".json"} & {suffix.lower() for suffix in data.suffixes}:
        entry = file_entry(data)
        named = {f"{entry['name'].removesuffix('_file')}_column": column, "label_column": label_column}
        return entry | {key: value for key, value in named.items() if value}
    frame = read_cells(data, None, None)[0].astype(str)
    label = find_column(frame, label_column) if label_column else None
    inputs = frame.drop(columns=[label] if label else [])
    own = find_column(inputs, column) if column else _input_column(inputs)
    label = label or _label_column(frame.drop(columns=[own] if own else []), required=own is None)
    kind = "table" if own is None else "smiles" if _holds_smiles(frame[own]) else "text"
    named = {f"{kind}_column": own, "label_column": label}
    return {"name": f"{kind}_file", "path": data} | {key: value for key, value in named.items() if value}


def _holds_smiles(cells: "pd.Series") -> bool:
    """By its name, or by cells without spaces that are full of carbons."""
    looks = cells.str.fullmatch(r"(?=.*[Cc])(Cl|Br|[BCNOPSFIbcnops\d=#()./\\%-]|\[[^\]]+\])+")
    return "smiles" in plain(str(cells.name)) or (looks.mean() > 0.9 and cells.str.len().mean() > 5)


def _input_column(frame: "pd.DataFrame") -> str | None:
    """The molecules or the longest texts. None for a table of features."""
    if molecules := [name for name in frame if _holds_smiles(frame[name])]:
        return molecules[0]
    spaces = {name: frame[name].str.count(" ").mean() for name in frame}
    wordiest = max(spaces, key=spaces.__getitem__, default=None)
    return find_column(frame, "text", False) or (wordiest if wordiest and spaces[wordiest] >= 3 else None)


def _label_column(frame: "pd.DataFrame", required: bool) -> str | None:
    """In a table, a label taken for a feature would give the answer away, so only its name may tell."""
    if named := next(filter(None, (find_column(frame, name, False) for name in LABEL_NAMES)), None):
        return named
    most = min(MOST_CLASSES, len(frame) - 1)  # a label repeats, unlike an id
    few = [name for name in frame if 2 <= frame[name].nunique() <= most and plain(name) != "split"]
    if required or len(few) > 1:
        names = ", ".join(map(str, frame.columns if required else few))
        raise InputError(f"which column holds the labels? Pass --label-column with one of: {names}")
    return few[0] if few else None
