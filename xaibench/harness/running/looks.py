"""Sweeps a board on ever more samples, until its best method stands alone."""

from collections.abc import Callable
from dataclasses import replace

from xaibench.harness.running.sweep import Sweep
from xaibench.harness.scoring.board import Board

FIRST_LOOK, MOST_SAMPLES = 16, 1024


def look_sizes(first: int, most: int) -> list[int]:
    """Doubling. They are fixed beforehand, so that the level can be shared among them."""
    return [first << times for times in range(most.bit_length()) if first << times < most] + [most]


def until_separated(
    board: Board,
    first: int | None,
    most: int,
    sweep_of: Callable[[Board], Sweep],
    is_separated: Callable[[Sweep], bool],
) -> Sweep:
    """`board` holds up to `most` samples. Each look tests at an equal share of the level."""
    board = replace(board, facts=board.facts | {"exhausted": len(board.ids) < most})
    sizes = look_sizes(first or FIRST_LOOK, len(board.ids))
    computed: set[str] = set()
    for size in sizes:
        sweep = sweep_of(replace(board.first(size), looks=sizes))
        sweep.computed = computed = computed | sweep.computed
        if is_separated(sweep):
            break
    return sweep
