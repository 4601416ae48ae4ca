"""Finds out, on made-up graphs, how a model must be called so that it answers as it does for its owner."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from xaibench.core.logits import Logits
from xaibench.errors import InputError, describe
from xaibench.kernels.record import Example
from xaibench.modalities.graph.categories import Categories
from xaibench.modalities.graph.feed import GraphFeed
from xaibench.modalities.graph.graphs import Graph

Encode = Callable[[Sequence[Graph]], Example]
TOLERANCE = 1e-4


def ring(template: Graph, nodes: int, start: int = 0, awkward: bool = False) -> Graph:
    """With a chord at every fifth node. An `awkward` one also has loops, and ends in a lone node."""
    joined = nodes - awkward
    pairs = [(at, (at + gap) % joined) for at in range(joined) for gap in ((1, 3) if at % 5 == 0 else (1,))]
    pairs += [pair[::-1] for pair in pairs] + [(at, at) for at in range(0, joined * awkward, 4)]
    return template.rewired(nodes, torch.tensor(sorted(pairs)).T, start)


def examine(module: Logits, feed: GraphFeed, template: Graph, encode: Encode) -> None:
    graphs = [ring(template, nodes, start) for start, nodes in enumerate((7, 12, 9))]
    try:
        expected = [_own_answer(module, feed, graph, encode) for graph in graphs]
    except Exception as error:
        kind = f"{template.x.shape[1]} {'float' if template.x.is_floating_point() else 'integer'} features"
        raise InputError(f"the model fails on a graph whose nodes have {kind}: {describe(error)}") from error
    if len({answer.shape for answer, _ in expected}) > 1:
        raise InputError("the model gives an answer per node or edge, and xaibench explains one per graph")
    answers, feed.categories = torch.stack([answer.flatten() for answer, _ in expected]), expected[0][1]

    def agrees() -> bool:
        try:
            found = feed(module.model, *encode(graphs)).reshape(answers.shape)
        except Exception:
            return False
        return bool((found - answers).norm() <= TOLERANCE * answers.norm())

    if not agrees():
        feed.most_rows = 1  # it pools or normalises over all that it is given
        if not agrees():
            raise InputError(
                "the model reads its integer features outside embedding tables too, so none can be removed"
                if feed.categories
                else "the model gives two answers for one graph: is its forward pass random?"
            )
    # Counts and sizes differ within an example and between the two, so that each can be told by its value.
    sizes = [(13, 17, 22), (14, 19, 23, 27, 37)]
    for nodes in sizes if feed.most_rows is None else [own[-1:] for own in sizes]:
        feed.examples.append(encode([ring(template, count, count, awkward=True) for count in nodes]))


def _own_answer(
    module: Logits, feed: GraphFeed, graph: Graph, encode: Encode
) -> tuple[Tensor, Categories | None]:
    """For one graph alone, with integer features left as they are if tables read them."""
    x, fields = feed.pack(*encode([graph]))
    if not graph.x.is_floating_point() and graph.x.dtype != torch.bool:
        numbers = graph.x.to(x.device, copy=True)
        has_tables = any(isinstance(part, torch.nn.Embedding) for part in module.modules())
        found = has_tables and Categories.find(
            module.model, numbers, lambda x: feed.run(module.model, x, fields)
        )
        if found:
            return feed.run(module.model, numbers, fields), found
    return feed.run(module.model, x, fields), None
