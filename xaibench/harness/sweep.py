"""Scores every method on one board, shard by shard, computing only what the cache lacks."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from xaibench.core.digest import digest
from xaibench.core.truth import reliance
from xaibench.harness.album import Album
from xaibench.harness.board import Board, by_size
from xaibench.harness.choice import Choice
from xaibench.harness.environment import hardware
from xaibench.harness.evaluate import Explanation, each_or_alone, explain, measure, unscored
from xaibench.harness.shard import Shard
from xaibench.harness.shelf import Cell, Row, Shelf

MOST_CACHED_FEATURES = 4096  # pixel maps of a large data set would fill the disk

Progress = Callable[[str, int, int], None]
"""Told what is being worked on, and how many of how many steps are done."""


class Sweep:
    def __init__(
        self, board: Board, methods: list[Choice], metrics: list[Choice], cache: Path | None
    ) -> None:
        self.board, self.methods, self.metrics = board, methods, metrics
        self.keys = board.sample_keys or board.ids
        self.quality: dict[str, Any] | None = None
        self.computed: set[str] = set()  # the methods that needed any work

        def shelf(*parts: object) -> Shelf:
            return Shelf(cache, digest(board.key, *parts))

        keys = {choice: choice.key() if cache else "" for choice in [*methods, *metrics]}
        keys |= {
            method: keys[method] + board.background_key
            for method in methods
            if method.entry.wants("background")
        }
        counts = {m: 1 if m.entry.standalone else m.options.get("samples") or len(self.keys) for m in metrics}
        scored = self.keys[: max(count * (not metric.entry.standalone) for metric, count in counts.items())]
        machine = hardware(board.model.device)
        self.predictions = Cell(shelf("predictions"), self.keys)
        self.maps = {method: shelf("maps", keys[method]) for method in methods}
        self.checks = {method: Cell(shelf("checks", keys[method]), scored) for method in methods}
        self.album = Album(
            board, methods, scored, lambda kind, m: shelf(kind, m and keys[m], board.class_names)
        )
        judges = ((m, name) for m in metrics for name, column in m.entry.columns.items() if column.judges)
        self.judge = next(judges, None)  # the metric and column by which a sample is a method's worst
        self.scores = {
            (method, metric): Cell(
                shelf(keys[method], keys[metric], metric.entry.timed and machine),
                self.keys[: counts[metric]],
            )
            for method in methods
            for metric in metrics
        }

    def run(self, progress: Progress) -> None:
        """Quality first, then timing in a pass of its own."""
        everything, self.quality = range(len(self.keys)), self.board.quality()
        passes = [
            [metric for metric in self.metrics if metric.entry.timed == timed] for timed in (False, True)
        ]
        todo = [{m: set(self._missing(m, metrics, everything)) for m in self.methods} for metrics in passes]
        for method in self.methods:
            todo[0][method].update(self._undescribed(method, everything))
        done, total = 0, sum(len(positions) for wanted in todo for positions in wanted.values())
        for metrics, wanted in zip(passes, todo, strict=True):
            unseen = self.predictions.missing(everything) + self.album.cells[None].missing(everything)
            positions = sorted(set(unseen).union(*wanted.values()))
            for shard in self._shards(positions, reads_ahead=metrics is passes[0]):
                self._predict(shard)
                for method in self.methods:
                    if own := [position for position in shard.positions if position in wanted[method]]:
                        progress(method.label, done, total)
                        self._score(shard, method, metrics, own)
                        done += len(own)
        self._finish_album()
        if total:
            progress("done", total, total)

    def _shards(self, positions: list[int], reads_ahead: bool) -> Iterator[Shard]:
        """A sample that cannot be loaded or predicted fails in all its cells, and spoils no other."""
        for same in by_size(positions, self.board.sizes):
            for part, following in pairwise([*self._cut(same), []]):
                outcomes = each_or_alone(lambda rows: [Shard(self.board, rows)] * len(rows), part)
                failures = {p: status for p, status in outcomes.items() if isinstance(status, str)}
                for (_, metric), cell in self.scores.items():
                    _mark(cell, {p: failures[p] for p in cell.missing(failures)}, metric)
                with ThreadPoolExecutor(1) as reader:
                    if reads_ahead and following:
                        reader.submit(self.board.read_ahead, following)
                    yield from dict.fromkeys(shard for shard in outcomes.values() if isinstance(shard, Shard))

    def _cut(self, positions: list[int]) -> Iterator[list[int]]:
        board = self.board
        (chunk,) = each_or_alone(
            lambda rows: [board.model.prepare(board.load(rows))[0].chunk], positions[:1]
        ).values()
        return by_size(positions, [], min(max(chunk, 4), 64) if isinstance(chunk, int) else 4)

    def _missing(self, method: Choice, metrics: list[Choice], positions: Iterable[int]) -> list[int]:
        return [position for metric in metrics for position in self.scores[method, metric].missing(positions)]

    def _undescribed(self, method: Choice, positions: Sequence[int]) -> set[int]:
        """The samples that need the whole map, not only its stored scores."""
        return {*self.album.cells[method].missing(positions), *self.checks[method].missing(positions)}

    def _predict(self, shard: Shard) -> None:
        if positions := self.predictions.missing(shard.positions):
            probe = shard.probe(positions)
            batch = probe.batch
            predicted = (
                probe.target
                if self.board.targets is None
                else probe.engine.logits(batch.x, batch.context).argmax(1)
            )
            labels = [None] * len(batch) if batch.labels is None else batch.labels.tolist()
            rows = zip(
                labels, predicted.tolist(), probe.target.tolist(), *reliance(probe).T.tolist(), strict=True
            )
            names = ("label", "predicted", "explained", "without_marked", "without_others")
            self.predictions.add(
                {p: [dict(zip(names, row, strict=True))] for p, row in zip(positions, rows, strict=True)}
            )
        self.album.draw(shard, None, dict.fromkeys(shard.positions))

    def _score(self, shard: Shard, method: Choice, metrics: list[Choice], positions: list[int]) -> None:
        self.computed.add(method.label)
        outcomes = self._explain(shard, method, [p for p in positions if p < len(self.checks[method].keys)])
        explained = {p: outcome for p, outcome in outcomes.items() if isinstance(outcome, Explanation)}
        for metric in metrics:
            cell = self.scores[method, metric]

            def work(rows: list[int], metric: Choice = metric) -> list[list[Row]]:
                maps = [explained[row] for row in rows if not metric.entry.standalone]
                return measure(metric, method, shard.probe(rows), maps)

            results = each_or_alone(work, cell.missing(positions if metric.entry.standalone else explained))
            cell.add({position: rows for position, rows in results.items() if isinstance(rows, list)})
            _mark(cell, {p: str(results.get(p) or outcomes[p]) for p in cell.missing(positions)}, metric)
        self._note_worst(method, positions, {p: e.dense for p, e in explained.items() if e.dense is not None})

    def _explain(self, shard: Shard, method: Choice, positions: list[int]) -> dict[int, Explanation | str]:
        undescribed = self._undescribed(method, positions)
        stored = self.maps[method].read(self.keys[p] for p in positions if p not in undescribed)
        known: dict[int, Explanation | str] = {
            p: Explanation(torch.tensor(stored[self.keys[p]][0]["scores"], dtype=torch.float64), {})
            for p in positions
            if self.keys[p] in stored
        }
        fresh = each_or_alone(
            lambda rows: explain(method, shard.probe(rows)), [p for p in positions if p not in known]
        )
        made = {position: outcome for position, outcome in fresh.items() if isinstance(outcome, Explanation)}
        small = {p: e.scores for p, e in made.items() if len(e.scores) <= MOST_CACHED_FEATURES}
        self.maps[method].write({self.keys[p]: [{"scores": scores.tolist()}] for p, scores in small.items()})
        checks = self.checks[method]
        self.album.draw(shard, method, {p: explanation.dense for p, explanation in made.items()})
        shown = self.board.modality.draws_overview
        checks.add(
            {
                p: [made[p].check | {"scores": made[p].scores.tolist() if shown else None}]
                for p in checks.missing(made)
            }
        )
        return known | fresh

    def _note_worst(self, method: Choice, positions: Iterable[int], maps: dict[int, Tensor]) -> None:
        """Among these samples and the worst so far."""
        if self.judge:
            metric, name = self.judge
            rows, sign = self.scores[method, metric].rows, metric.entry.columns[name].sign
            merits = {
                p: sign * row["value"]
                for p in (*positions, *self.album.worst.get(method, ()))
                for row in rows.get(p, ())
                if row["column"] == name and math.isfinite(row["value"])
            }
            self.album.note_worst(method, merits, maps)

    def _finish_album(self) -> None:
        classes = {p: row["explained"] for p, (row,) in self.predictions.rows.items()}
        for method in self.methods:
            self._note_worst(method, range(len(self.keys)), {})
            self.album.draw_overview(
                method, {p: row["scores"] for p, (row,) in self.checks[method].rows.items()}, classes
            )
        self.album.draw_worst()


def _mark(cell: Cell, statuses: dict[int, str], metric: Choice) -> None:
    """Record why these samples have no score. It is not cached, so the next run tries again."""
    cell.rows |= {p: [unscored(name, status) for name in metric.columns] for p, status in statuses.items()}
