"""Writes a first suite for a user's model and data."""

import inspect
import io
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML

from xaibench.core.device import choose_device, exact_arithmetic
from xaibench.core.files import replacing
from xaibench.core.registry import REGISTRY
from xaibench.errors import InputError
from xaibench.harness.planning.adhoc import file_entry
from xaibench.harness.planning.plan import plan
from xaibench.harness.settings.plugins import plugin_scope
from xaibench.harness.settings.suite import build_suite, load_suite
from xaibench.harness.settings.validation import Place
from xaibench.modalities.classes import WrongOrder
from xaibench.modalities.image.datasets import HELD_OUT, splits_among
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
    dataset["path"] = _relative(dataset["path"], home)
    given_name, model = model.get("name"), _moved(model, home)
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
    try:
        with plugin_scope() as files:
            chosen = build_suite({"models": [model], **suite}, Place(file=file), file.stem, files).models[0]
    except InputError as error:
        example = f". Give arguments as in '{{name: {given_name}, width: 64}}'"
        raise InputError(str(error) + example * str(error).endswith("is required")) from error
    is_class = inspect.isclass(chosen.entry.function)
    if is_class and "checkpoint" not in model:
        raise InputError(f"{given_name} is a class, so its weights would be random; pass --checkpoint")
    guesses: dict[str, Any] = (
        {"preprocess": IMAGENET} if is_class and is_image and "preprocess" not in model else {}
    )
    _write(file, model, guesses, suite)
    if not chosen.entry.wants("training_set"):  # training is for the run
        try:
            _try_out(file)
        except InputError as error:
            if not isinstance(wrong := error.__cause__, WrongOrder):
                raise InputError(f"{error}\n{file} is written; correct it there, or delete it") from error
            _write(file, model, guesses | {"classes": wrong.classes}, suite)
    return file.read_text(encoding="utf-8")


def _try_out(file: Path) -> None:
    with plugin_scope() as files, exact_arithmetic():
        plan(load_suite(file, files, 1), None, choose_device(None), lambda _: None)


def _write(file: Path, model: dict[str, Any], guesses: dict[str, Any], suite: dict[str, Any]) -> None:
    lines = [f"{key}: {_inline(value)}" for key, value in model.items()]
    lines += [f"{key}: {_inline(value)}  # a guess: make it as in training" for key, value in guesses.items()]
    rest = [f"{key}: {_inline(value)}" for key, value in suite.items() if key != "metrics"]
    metrics = [f"  - {_inline(metric)}" for metric in suite["metrics"]]
    text = "\n".join(["models:", "  - " + "\n    ".join(lines), *rest, "metrics:", *metrics, ""])
    with replacing(file) as temporary:
        temporary.write_text(text, encoding="utf-8")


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
        splits = {split.name.casefold(): split for split in splits_among(list(data.glob("[!.]*/")))}
        return {"name": "image_folder", "path": next(filter(None, map(splits.get, HELD_OUT)), data)}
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
