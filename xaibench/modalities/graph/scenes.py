"""Visual Genome's scene graphs: objects are nodes, relations are edges, and keywords define the classes."""

import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import torch

from xaibench.core.data import LeftOut, Sample
from xaibench.core.parameters import Count
from xaibench.core.registry import dataset
from xaibench.errors import InputError, describe
from xaibench.modalities.download import find_file, locate
from xaibench.modalities.records import read_utf8

SCENE_GRAPHS = "https://homes.cs.washington.edu/~ranjay/visualgenome/data/dataset/scene_graphs.json.zip"
KEYWORDS = {
    "indoor_outdoor": {
        "indoor": "indoor, room, office, bedroom, bathroom, kitchen, ceiling, floor, carpet",
        "outdoor": "outdoor, outside, sky, street, road, sidewalk, field, beach, mountain",
    },
    "country_urban": {
        "country": "country, countryside, rural, farm, barn, pasture, meadow, crop, cow, sheep",
        "urban": "urban, city, downtown, skyscraper, sidewalk, crosswalk, traffic, skyline",
    },
}


@dataset("visual_genome", locates=True)
def visual_genome(
    folder: Path,
    *,
    classes: Literal["indoor_outdoor", "country_urban"] | dict[str, list[str]] = "indoor_outdoor",
    names: Count = 500,
) -> list[Sample | LeftOut]:
    """Scene graphs, labelled by keywords among their objects' names. The other names are the features."""
    lists = {k: v.split(", ") for k, v in KEYWORDS[classes].items()} if isinstance(classes, str) else classes
    if len(lists) < 2 or not all(words and all(map(_plain, words)) for words in lists.values()):
        raise InputError(
            "classes must give two or more classes their keywords, as in {kitchen: [oven, sink]}"
        )
    patterns = {label: _any_of(words) for label, words in lists.items()}
    path, scenes = _read(folder)
    try:
        objects = [{item["object_id"]: _names(item) for item in scene["objects"]} for scene in scenes]
        known = {name for own in objects for names in own.values() for name in names}
        signs = {name: {label for label, words in patterns.items() if words.search(name)} for name in known}
        labels = [
            {label for names in own.values() for name in names for label in signs[name]} for own in objects
        ]
        # An object that any of its names gives away shares the feature of the rare names.
        shown = [
            {at: names[0] for at, names in own.items() if not any(signs[n] for n in names)} for own in objects
        ]
        counts = Counter(
            n for own, found in zip(shown, labels, strict=True) if len(found) == 1 for n in own.values()
        )
        commonest = sorted(counts, key=lambda name: (-counts[name], name))[:names]
        columns = {name: column for column, name in enumerate(commonest, 1)}
        return [_sample(*each, columns) for each in zip(scenes, objects, shown, labels, strict=True)]
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a list of Visual Genome scene graphs ({describe(error)})") from error


def _read(folder: Path) -> tuple[Path, Any]:
    path = find_file(folder, "scene_graphs.json")
    path = path or locate("visual_genome", folder, ["scene_graphs.json.zip"], SCENE_GRAPHS)[0]
    try:
        zipped = path.suffix.lower() == ".zip"
        return path, json.loads(
            zipfile.Path(path, "scene_graphs.json").read_bytes() if zipped else read_utf8(path)
        )
    except (json.JSONDecodeError, zipfile.BadZipFile, KeyError, FileNotFoundError) as error:
        raise InputError(f"{path} holds no valid scene_graphs.json ({describe(error)})") from error


def _sample(
    scene: Any,
    objects: dict[int, list[str]],
    shown: dict[int, str],
    labels: set[str],
    columns: dict[str, int],
) -> Sample | LeftOut:
    from torch_geometric.data import Data

    name = str(scene["image_id"])
    if len(labels) != 1:
        return LeftOut(name, f"it has keywords of {'several classes' if labels else 'no class'}")
    nodes = {key: node for node, key in enumerate(objects)}
    ends = [(nodes.get(link["subject_id"]), nodes.get(link["object_id"])) for link in scene["relationships"]]
    pairs = sorted({pair for a, b in ends if a != b and None not in (a, b) for pair in ((a, b), (b, a))})
    kinds = torch.tensor([columns.get(shown.get(key, ""), 0) for key in objects])
    graph = Data(
        kinds[:, None] == torch.arange(len(columns) + 1),
        torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T,
        node_names=[names[0] if key in shown else f"({names[0]})" for key, names in objects.items()],
    )
    return Sample(name, graph, min(labels))


def _names(item: Any) -> list[str]:
    return [_plain(name) for name in item.get("names") or [item.get("name", "")]]


def _plain(name: str) -> str:
    return " ".join(re.findall(r"\w+", name.casefold()))


def _any_of(keywords: Iterable[str]) -> re.Pattern[str]:
    """As whole words, in the singular or the plural."""
    forms = (re.sub("y$", "(y|ie)", _plain(word)) for word in keywords)
    return re.compile(rf"\b({'|'.join(forms)})(e?s)?\b")
