"""Kinds of input: how each is read, segmented and drawn. Importing this package registers its data sets."""

from xaibench.core.batch import Modality
from xaibench.errors import InputError, unknown
from xaibench.modalities.image import Images
from xaibench.modalities.table import Tables

MODALITIES: dict[str, Modality] = {modality.name: modality for modality in (Images(), Tables())}


def modality_for(axes: int, name: str | None = None) -> Modality:
    """The named modality; by default images for a batch with 4 axes, and a table for one with 2."""
    name = name or {4: "image", 2: "table"}.get(axes)
    if name is None:
        raise InputError(
            f"the inputs have {axes} axes, but a batch of images has 4 and a table 2; "
            "add the batch axis, or pass modality='table' to make each element a feature"
        )
    if name not in MODALITIES:
        raise InputError(unknown("modality", name, MODALITIES))
    if name == "image" and axes != 4:
        raise InputError(f"a batch of images has 4 axes (samples, channels, height, width), not {axes}")
    return MODALITIES[name]
