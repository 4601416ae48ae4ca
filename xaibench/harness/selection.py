"""Which samples of a data set a run uses."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from xaibench.core.batch import Modality
from xaibench.core.data import Sample
from xaibench.core.digest import digest
from xaibench.errors import describe
from xaibench.harness.choice import Choice
from xaibench.harness.suite import Suite
from xaibench.modalities import modality_for
from xaibench.modalities.image.files import read_image

Say = Callable[[str], None]


@dataclass(frozen=True)
class Selection:
    dataset: Choice
    samples: dict[str, Sample]  # by a digest of id and content
    background: dict[str, Sample]
    labels: set[str | int]  # of the whole data set
    left_out: dict[str, str]
    modality: Modality


def select(dataset: Choice, samples: list[Sample], suite: Suite, say: Say) -> Selection:
    """The first readable samples, and the last as background. Unreadable ones are left out for all."""
    chosen, left_out = _readable(samples, suite.samples)
    for name, reason in left_out.items():
        say(f"Left out {name}: {reason}")
    if not chosen:
        raise dataset.place.error(f"no sample of {dataset.label} can be read")
    labels = {sample.label for sample in samples}
    if None in labels and len(labels) > 1:
        raise dataset.place.error(f"only some samples of {dataset.label} have labels")
    wanted = len(samples) > 1 and any(method.entry.wants("background") for method in suite.methods)
    background, _ = _readable(reversed(samples), suite.background if wanted else 0)
    first = next(iter(chosen.values())).data
    modality = modality_for(first.ndim + 1 if isinstance(first, Tensor) else 4)
    return Selection(
        dataset, chosen, background, {label for label in labels if label is not None}, left_out, modality
    )


def _readable(samples: Iterable[Sample], count: int | None) -> tuple[dict[str, Sample], dict[str, str]]:
    chosen: dict[str, Sample] = {}
    left_out = {}
    for sample in samples:
        if len(chosen) == count:
            break
        try:
            chosen[digest(sample.id, _content_digest(sample.data))] = sample
        except Exception as error:
            left_out[sample.id] = describe(error)
    return chosen, left_out


def _content_digest(data: Path | Tensor) -> str:
    if isinstance(data, Tensor):
        if not data.isfinite().all():
            raise ValueError("it holds NaN or infinity")
        return digest(data)
    read_image(Path(data))
    return hashlib.sha256(Path(data).read_bytes()).hexdigest()
