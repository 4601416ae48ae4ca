"""Times every method and metric on small models of each modality, for one sample and for several.

A cell is the milliseconds per sample and, in brackets, the share that the counted model passes explain.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import timm
import torch
import transformers
from torch import nn

import xaibench
from benchmarks import graphs, text
from benchmarks.timing import heading, row, timed
from xaibench.core.device import choose_device, exact_arithmetic
from xaibench.harness.arguments.caller import Caller
from xaibench.harness.scoring.evaluate import each_or_alone, explain, measure
from xaibench.harness.settings.choice import Choice, choose_all
from xaibench.harness.settings.shipped import listings
from xaibench.harness.settings.validation import Place
from xaibench.modalities.graph.molecule_sets import benzene

COUNTS, BACKGROUND = (1, 8), 16


def cases(device: torch.device) -> Iterator[tuple[str, nn.Module, Any, dict[str, Any]]]:
    images = torch.randn(BACKGROUND, 3, 32, 32)
    yield "image", timm.create_model("resnet10t", num_classes=10), images, {"features": "patch:8"}
    config = transformers.DistilBertConfig(dim=64, hidden_dim=256, n_heads=4, n_layers=2)
    options = {"tokenizer": text.load(False, device)[1]}
    yield "text", transformers.DistilBertForSequenceClassification(config), text.TEXTS[:BACKGROUND], options
    molecules = [sample.data.to_data() for sample in benzene()[:BACKGROUND]]
    yield "graph", graphs.MODELS["GCN"](), molecules, {}
    yield (
        "table",
        nn.Sequential(nn.Linear(12, 64), nn.ReLU(), nn.Linear(64, 2)),
        torch.randn(BACKGROUND, 12),
        {},
    )


def cell(work: Callable[[xaibench.Probe], Any], probe: xaibench.Probe, one_pass: float) -> str:
    """Empty where it does not apply. The first call, on one sample, pays for the set-up."""
    for own in (probe.take([0]).afresh(), probe.afresh()):
        outcomes, spent = timed(partial(each_or_alone, lambda _, own=own: [work(own)], [0]), probe.x.device)
        if isinstance(outcomes[0], str):
            return "failed" * outcomes[0].startswith("failed")
    share = own.passes.total() * one_pass / spent
    return f"{1000 * spent / len(probe):.4g}" + f" ({share:.0%})" * bool(share)


def column(probe: xaibench.Probe, choices: dict[str, list[Choice]]) -> Iterator[str]:
    many = probe.take([0] * min(probe.engine.chunk, 256))
    one_pass = min(timed(many.logit, probe.x.device)[1] for _ in range(5)) / len(many)
    saliency = next(choice for choice in choices["method"] if choice.label == "saliency")
    maps = explain(saliency, probe)
    for method in choices["method"]:
        yield cell(partial(explain, method), probe, one_pass)
    for metric in choices["metric"]:
        yield cell(lambda own, m=metric: measure(m, saliency, own, maps[: len(own)]), probe, one_pass)


@exact_arithmetic()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    device = choose_device(parser.parse_args().device)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    choices = {
        kind: choose_all(kind, [item.name for item in listings() if item.kind == kind], Place((kind,)))
        for kind in ("method", "metric")
    }
    choices["metric"] = [metric for metric in choices["metric"] if not metric.entry.standalone]
    columns = {}
    for name, model, inputs, options in cases(device):
        board, _ = Caller.of(model, background=inputs, device=device, **options).board(inputs)
        for count in COUNTS:
            columns[f"{name} x {count}"] = list(column(board.probe(list(range(count))), choices))
    heading("Work", *columns)
    for choice, *cells in zip([*choices["method"], *choices["metric"]], *columns.values(), strict=True):
        row(choice.label, *cells)


if __name__ == "__main__":
    main()
