"""Which attribution method should I trust on my model and data, and what does it cost?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xaibench.analyses import (
        Analysis,
        concept_attributes,
        information,
        minimal_erasures,
        substructures,
        vocabulary,
        word_swaps,
    )
    from xaibench.api import Explainer, compare, diff, publish, run, score
    from xaibench.core.data import Classifier, LeftOut, Sample, Text, TrainingSet
    from xaibench.core.measure import Column, Measure
    from xaibench.core.probe import Probe
    from xaibench.core.registry import dataset, method, metric, model, rule
    from xaibench.errors import InputError, NotApplicable
    from xaibench.methods.captum_methods import register_captum
    from xaibench.modalities.graph.molecules import Molecule
    from xaibench.modalities.table.samples import rows
    from xaibench.outputs.result import Result
    from xaibench.outputs.words import WordScores

__all__ = [
    "Analysis", "Classifier", "Column", "Explainer", "InputError", "LeftOut", "Measure", "Molecule",
    "NotApplicable", "Probe", "Result", "Sample", "Text", "TrainingSet", "WordScores", "compare",
    "concept_attributes", "dataset", "diff",
    "information", "method", "metric", "minimal_erasures", "model",
    "publish", "register_captum", "rows", "rule", "run", "score", "substructures", "vocabulary", "word_swaps",
]  # fmt: skip
_MODULES = [
    "errors",
    "core.data",
    "core.measure",
    "core.probe",
    "core.registry",
    "methods.captum_methods",
    "modalities.graph.molecules",
    "modalities.table.samples",
    "outputs.result",
    "outputs.words",
    "api",
    "analyses",
]


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts without PyTorch."""
    if name not in __all__:
        raise AttributeError(f"module 'xaibench' has no attribute {name!r}")
    for package in ("methods", "metrics", "modalities"):  # built-ins register before any plugin can
        import_module(f"xaibench.{package}")
    modules = (import_module(f"xaibench.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
