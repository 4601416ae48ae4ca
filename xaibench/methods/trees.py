"""Methods that read the splits of a tree ensemble."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xaibench.core.probe import Probe
from xaibench.core.promise import COMPLETE
from xaibench.core.registry import method
from xaibench.core.shapley import within_budget
from xaibench.core.trees import Trees
from xaibench.errors import NotApplicable, describe

NO_TREES = "the model is no tree ensemble"
TOGETHER = 1e-6  # of the path; trees compare in float32, so nearer crossings have no order
MOST_SUBSETS = 4096
ROUNDING = 1e-4


@method("shap_tree", paper="Lundberg et al. 2020", promise=COMPLETE)
def shap_tree(probe: Probe) -> Tensor:
    """shap's TreeExplainer: exact interventional Shapley values of a tree ensemble, against the baseline."""
    trees, maps = _trees(probe), np.zeros(probe.x.shape)
    splits = probe.engine.once("splits", partial(_Splits, trees))
    baselines, which = probe.baseline.unique(dim=0, return_inverse=True)
    for at, baseline in enumerate(baselines.split(1)):
        rows = (which == at).cpu().numpy()
        inputs, start = trees.inputs(probe.x[rows]), trees.inputs(baseline)
        explainer = probe.engine.once(
            ("shap_tree", start.tobytes()), partial(_explainer, trees, splits.centred(start))
        )
        values = explainer.shap_values(splits.centred(inputs), check_additivity=False)
        outputs = trees.predict(np.vstack([start, inputs]))
        change = outputs[1:] - outputs[0]
        if values.ndim == 2:  # of the last class, if there are two
            values = np.stack([-values, values][-change.shape[1] :], axis=2)
        if not np.allclose(values.sum(1), change, ROUNDING, ROUNDING * np.abs(change).max()):
            raise NotApplicable(
                "shap reads these trees otherwise than their library does: its values do not add up"
            )
        maps[rows, : inputs.shape[1]] = values[np.arange(len(values)), :, probe.target.cpu().numpy()[rows]]
    return torch.from_numpy(maps)


@method("generalized_ig", paper="Merrill et al. 2019", promise=COMPLETE)
def generalized_ig(probe: Probe) -> Tensor:
    """IG for trees: each jump of the output on the straight path goes to the feature that crosses a split."""
    trees = _trees(probe)
    splits = probe.engine.once("splits", partial(_Splits, trees))
    elements, thresholds = splits.elements, splits.thresholds

    def explain(one: Probe) -> Tensor:
        (start,), (end,) = trees.inputs(one.baseline), trees.inputs(one.x)
        owners, target = one.batch.features[0, : len(start)].cpu().numpy(), int(one.target)
        gaps = np.isnan(start) != np.isnan(end)  # no path leads to a gap, so it opens halfway
        with np.errstate(all="ignore"):
            times = np.append(
                (thresholds - start[elements]) / (end - start)[elements], np.full(gaps.sum(), 0.5)
            )
        movers = owners[np.append(elements, np.flatnonzero(gaps))]
        order = np.argsort(times)
        order = order[np.abs(times[order] - 0.5) <= 0.5 + TOGETHER]
        times, movers = times[order].clip(0, 1), movers[order]
        cuts = np.flatnonzero(np.diff(times) > TOGETHER) + 1
        stops = np.concatenate([[0], (times[cuts - 1] + times[cuts]) / 2, [1]])[:, None]
        points = np.where(
            gaps | (stops % 1 == 0), np.where(stops < 0.5, start, end), start + stops * (end - start)
        )

        def output(inputs: np.ndarray) -> np.ndarray:
            one.count(forward=len(inputs))
            return trees.predict(inputs)[:, target]

        scores, jumps = np.zeros(one.batch.width), np.diff(output(points))
        for step, crossing in enumerate(map(np.unique, np.split(movers, cuts))):

            def game(subsets: Tensor, step: int = step, crossing: np.ndarray = crossing) -> Tensor:
                moved = subsets.numpy() @ (crossing[:, None] == owners)
                return torch.tensor(output(np.where(moved, points[step + 1], points[step])))

            if len(crossing) > 1:
                shares = within_budget(game, len(crossing), MOST_SUBSETS, one.generators("generalized_ig")[0])
            scores[crossing] += shares.numpy() if len(crossing) > 1 else jumps[step]
        return torch.from_numpy(scores)

    return probe.per_sample(explain)


def _trees(probe: Probe) -> Trees:
    if probe.model.trees is None:
        raise NotApplicable(NO_TREES)
    return probe.model.trees()


def _explainer(trees: Trees, baseline: np.ndarray | None = None) -> Any:
    import shap
    from shap.utils._exceptions import InvalidModelError

    try:
        with warnings.catch_warnings(action="ignore"):
            explainer = shap.TreeExplainer(trees.ensemble, baseline)
    except InvalidModelError as error:
        raise NotApplicable(f"{NO_TREES} that shap knows") from error
    except (ValueError, TypeError, NotImplementedError) as error:
        raise NotApplicable(f"shap cannot read the model's trees ({describe(error)})") from error
    if not explainer.model.trees:
        raise NotApplicable("shap cannot read the model's trees")
    return explainer


class _Splits:
    """The element and the threshold of each distinct one, in rising order."""

    def __init__(self, trees: Trees) -> None:
        read = _explainer(trees).model
        nodes = np.hstack([np.stack([t.features, t.thresholds])[:, t.children_left >= 0] for t in read.trees])
        elements, self.thresholds = np.unique(
            nodes[:, np.abs(nodes[1]) < 1e300], axis=1
        )  # others only find gaps
        self.elements, self._dtype, self._cells = elements.astype(int), read.input_dtype, {}
        for element in np.unique(self.elements):
            edges = self.thresholds[self.elements == element]
            bounds = np.pad(edges, 1, constant_values=(2 + 3 * np.abs(edges).max()) * np.array([-1, 1]))
            self._cells[element] = edges, (bounds[:-1] + bounds[1:]) / 2

    def centred(self, inputs: np.ndarray) -> np.ndarray:
        """Each value midway between its thresholds: shap rounds them, which moves a value on one across."""
        centred = inputs.astype(self._dtype).astype(float)
        for element, (edges, middles) in self._cells.items():
            centred[:, element] = middles[edges.searchsorted(centred[:, element])]
        return np.where(np.isnan(inputs), np.nan, centred)
