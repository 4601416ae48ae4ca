"""Maps made elsewhere, as methods that look them up."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from xaibench.core.batch import Batch
from xaibench.core.probe import Probe
from xaibench.core.registry import Entry
from xaibench.errors import InputError, NotApplicable, unknown
from xaibench.harness.arguments.tensors import as_tensor
from xaibench.harness.scoring.board import Board
from xaibench.harness.settings.choice import Choice
from xaibench.harness.settings.validation import Place
from xaibench.modalities.joint.modality import Joint

LookUp = Callable[[Batch], Tensor]


def stored_maps(maps: Mapping[str, Any], rival_maps: Mapping[str, Any], board: Board) -> list[Choice]:
    if not isinstance(maps, Mapping) or not maps:
        raise InputError("maps must give each set of maps a name, as in {'mine': maps}")
    for name in rival_maps.keys() - maps.keys():
        raise InputError(f"rival_maps: {unknown('name', name, maps)}")
    read = _one_list_per_sample if any(board.sizes) else _one_tensor
    read = _one_per_input if isinstance(board.modality, Joint) else read

    def stored(name: str) -> Choice:
        sides = [read(given[name], name, board) for given in (maps, rival_maps) if name in given]

        def look_up(probe: Probe) -> Tensor:
            if probe.altered:
                raise NotApplicable("maps made elsewhere cannot be made again")
            if probe.side == len(sides):
                raise NotApplicable("it needs maps of the runner-up class too; pass `rival_maps`")
            return sides[probe.side](probe.batch)

        return Choice(Entry("method", name, look_up), name, {}, {}, Place(("maps", name)))

    return [stored(name) for name in maps]


def _one_tensor(given: Any, name: str, board: Board) -> LookUp:
    maps, whole = as_tensor(given, name, board.model.device), board.load(range(len(board.ids)))
    if board.columns and maps.ndim == 2 and maps.shape[1] > max(board.columns):
        maps = maps[:, board.columns]
    whole.read(maps.to(whole.x), name)
    # Scores per feature are as wide as the widest sample, which may be in another shard.
    per_feature = maps.shape == (len(whole), whole.width) != whole.x.shape
    return lambda batch: maps[list(map(int, batch.ids))][:, : batch.width if per_feature else None]


def _one_per_input(given: Any, name: str, board: Board) -> LookUp:
    """As an `Explainer` returns them."""
    if isinstance(given, Mapping | tuple):
        assert isinstance(board.modality, Joint)
        pairs = given.items() if isinstance(given, Mapping) else enumerate(given)
        parts = {key: maps for key, maps in pairs if maps is not None}
        if any(len(maps) != len(board.ids) for maps in parts.values()):
            raise InputError(f"{name} must hold each input's maps of all {len(board.ids)} samples")
        given = [
            board.modality.read(
                board.load([at]),
                {key: _scores_in(maps[at], name, board) for key, maps in parts.items()},
                name,
            )
            for at in range(len(board.ids))
        ]
    return _one_list_per_sample(given, name, board)


def _scores_in(row: Any, name: str, board: Board) -> Tensor:
    return as_tensor(getattr(row, "scores", row), name, board.model.device)


def _one_list_per_sample(given: Any, name: str, board: Board) -> LookUp:
    counts = [board.load([position]).width if size else 0 for position, size in enumerate(board.sizes)]
    if isinstance(given, Tensor) and len(given) == sum(counts):  # shaped like the x of a batch of graphs
        given = given.split(counts)
    if not hasattr(given, "__len__") or len(given) != len(board.ids):
        raise InputError(f"{name} must hold a list of scores for each of the {len(board.ids)} samples")
    rows = [_scores_in(row, name, board) for row in given]
    rows = [row.sum(1) if row.ndim == 2 else row for row in rows]
    for position, (row, count) in enumerate(zip(rows, counts, strict=True)):
        if count and row.shape != (count,):
            raise InputError(
                f"{name}[{position}] has shape {list(row.shape)}, but the sample has {count} features"
            )
    return lambda batch: nn.utils.rnn.pad_sequence([rows[int(row)].to(batch.x) for row in batch.ids], True)
