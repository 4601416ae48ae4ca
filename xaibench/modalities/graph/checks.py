"""Finds out, on trial graphs, how a model must be called so that it answers as it does for its owner."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from xaibench.core.logits import Logits
from xaibench.errors import InputError, describe
from xaibench.kernels.record import Example
from xaibench.modalities.graph.categories import Categories
from xaibench.modalities.graph.feed import GraphFeed, rows_agree
from xaibench.modalities.graph.graphs import Graph, Levels

Encode = Callable[[Sequence[Graph]], Example]
LOOKUPS = "integer features must go into embedding tables as they are, column by column, or all become floats"


def ring(template: Graph, levels: Levels, nodes: int, awkward: bool = False) -> Graph:
    """With a chord at every fifth node. An `awkward` one also has loops, and ends in a lone node."""
    joined = nodes - awkward
    pairs = [(at, (at + gap) % joined) for at in range(joined) for gap in ((1, 3) if at % 5 == 0 else (1,))]
    loops = [(at, at) for at in range(0, joined * awkward, 4)]
    return template.rewired(nodes, pairs + loops, levels)


def examine(module: Logits, feed: GraphFeed, template: Graph, real: Sequence[Graph], encode: Encode) -> None:
    """Sets the feed up, by some `real` graphs and by others that are made from the `template`."""
    alone = partial(_own_answer, module.model, feed, encode)
    trials = [ring(template, feed.levels, nodes) for nodes in (7, 12)]
    try:
        categories = _find_categories(module.model, feed, encode, trials[0])
        answers = [alone(graph, categories) for graph in trials]
    except Exception as error:
        kind = f"{template.x.shape[1]} {'integer' if template.has_integers else 'float'} features"
        hint = f"; {LOOKUPS}" * (template.has_integers and _has_tables(module))
        raise InputError(
            f"the model fails on a graph whose nodes have {kind} ({describe(error)}){hint}"
        ) from error
    if answers[0].shape != answers[1].shape:
        raise InputError("the model gives an answer per node or edge, and xaibench explains one per graph")
    for graph in (*_odd_graphs(template, feed.levels, categories), *real):
        with suppress(Exception):  # what the model cannot do is its own affair
            if (answer := alone(graph, categories)).isfinite().all():
                trials, answers = [*trials, graph], [*answers, answer]
    feed.categories, expected = categories, torch.stack([answer.flatten() for answer in answers])

    def agrees() -> bool:
        try:
            return rows_agree(feed(module.model, *encode(trials)).reshape(expected.shape), expected)
        except Exception:
            return False

    if not agrees():
        feed.most_rows = 1  # it pools, normalises or branches over all that it is given
        if not agrees():
            random = "the model gives two answers for one graph: is its forward pass random?"
            raise InputError(f"the model's {LOOKUPS}" if categories else random)
    feed.trials = [encode([graph]) for graph in trials] + [encode(trials)] * (feed.most_rows is None)
    # Counts and sizes differ within an example and between the two, so that each can be told by its value.
    sizes = [(13, 17, 22), (14, 19, 23, 27, 37)]
    for nodes in sizes if feed.most_rows is None else [own[-1:] for own in sizes]:
        feed.examples.append(encode([ring(template, feed.levels, count, awkward=True) for count in nodes]))


def _odd_graphs(template: Graph, levels: Levels, categories: Categories | None) -> Iterator[Graph]:
    """Those for which a model may take another path, or which stand out in a batch."""
    yield from (template.rewired(nodes, [], levels) for nodes in (1, 5))
    yield template.rewired(2, [(0, 1)], levels)
    yield template.rewired(24, [(0, leaf) for leaf in range(1, 24)], levels)
    yield ring(template, levels, 250)
    plain = ring(template, levels, 9)
    yield replace(plain, x=torch.ones_like(plain.x) if categories else plain.x * 0.4)


def _has_tables(module: nn.Module) -> bool:
    return any(isinstance(part, nn.Embedding) for part in module.modules())


def _find_categories(model: nn.Module, feed: GraphFeed, encode: Encode, graph: Graph) -> Categories | None:
    if not (graph.has_integers and _has_tables(model)):
        return None
    x, fields = feed.pack(*encode([graph]))
    return Categories.find(model, graph.x.to(x.device, copy=True), lambda x: feed.run(model, x, fields))


def _own_answer(
    model: nn.Module, feed: GraphFeed, encode: Encode, graph: Graph, categories: Categories | None
) -> Tensor:
    x, fields = feed.pack(*encode([graph]))
    if categories:
        categories.one_hot(graph.x)  # on a GPU, a value beyond a table would end the process
    return feed.run(model, graph.x.to(x.device, copy=True) if categories else x, fields)
