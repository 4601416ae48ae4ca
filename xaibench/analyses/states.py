"""Word information of one hidden state, and other methods' maps of the same state."""

import re
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from xaibench.core.hidden import HiddenState
from xaibench.core.logits import Feed
from xaibench.core.model import Model
from xaibench.core.probe import Probe
from xaibench.errors import InputError, NotApplicable
from xaibench.harness.scoring.evaluate import attribute
from xaibench.harness.settings.choice import Choice, choose
from xaibench.harness.settings.validation import Place
from xaibench.methods.information import standardisation

RIVALS = {"gradient": "saliency", "lrp": "lrp", "occlusion": "occlusion"}
FINAL = "classifier input"


def blocks(probe: Probe) -> list[str]:
    """The outermost numbered modules that give a state per token; else all the outermost ones."""
    names = [name for name in probe.anatomy.grids.layouts if name]
    names = [name for name in names if re.search(r"\.\d+$", name)] or names
    return [name for name in names if name.count(".") == min(other.count(".") for other in names)]


def log_sigma(method: Choice, one: Probe, layer: str | None, position: int | None = None) -> Tensor:
    if method.entry.name != "word_information":
        raise InputError(f"the method must be word_information, with any settings, not {method.entry.name}")
    if method.parameters["layer"] or method.parameters["position"] is not None:
        raise InputError("choose the state with `layers` (--layer) and `across`, not in the method")
    at_state = replace(method, parameters=method.parameters | {"layer": layer, "position": position})
    return -one.pool(attribute(at_state, one))[0].cpu()


@dataclass(frozen=True)
class _StateFeed(Feed):
    """Makes a model's one output the projection of a hidden state on the context's `direction`."""

    feed: Feed
    state: HiddenState

    def __call__(self, model: nn.Module, x: Tensor, context: dict[str, Tensor]) -> Any:
        own = {name: value for name, value in context.items() if name != "direction"}
        state = self.state.read(model, lambda: self.feed(model, x, own))
        return (state * context["direction"]).flatten(1).sum(1, keepdim=True)


class StateExplainer:
    """Explains a state's standardised distance from its mean over the background, to first order."""

    def __init__(self, probe: Probe, layer: str | None) -> None:
        self._state, source = HiddenState.of(probe.anatomy, layer), probe.model
        feed = _StateFeed(source.module.feed, self._state)
        self._model = Model(source.module.model, source.device, "float32", feed=feed)
        self.refusals: dict[str, str] = {}

    def __call__(self, one: Probe, position: int | None) -> dict[str, Tensor | float]:
        """Each rival's score per feature; NaN where it does not apply, with the reason in `refusals`."""
        assert one.batch.lengths
        mean, deviation = standardisation(one, self._state)
        distance = (one.state(self._state, one.x) - mean) / deviation
        if distance.ndim == 3 and distance.shape[1] == one.x.shape[1]:
            places = torch.arange(distance.shape[1], device=distance.device)
            read = places < one.batch.lengths[0] if position is None else places == position
            distance = distance * read[:, None]
        context = one.batch.context | {"direction": distance / distance.norm() / deviation}
        probe = Probe.of(
            self._model, replace(one.batch, context=context, fill="baseline"), torch.ones_like(one.target)
        )
        scores: dict[str, Tensor | float] = dict.fromkeys(RIVALS, torch.nan)
        for name, method in RIVALS.items():
            try:
                scores[name] = probe.pool(attribute(choose("method", method, Place()), probe))[0].cpu()
            except NotApplicable as reason:
                self.refusals[name] = f"{name} is not applicable: {reason}"
        return scores
