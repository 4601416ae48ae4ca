"""Scores every method on one board: makes jobs of what the cache lacks, and files what comes back."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from xaibench.core.digest import digest
from xaibench.harness.running.album import Album
from xaibench.harness.running.cells import Cell, Checks, Keys, Maps, Rows, Scores
from xaibench.harness.running.crew import Crew
from xaibench.harness.running.job import Address, Done, Explained, Job, Step, Wanted
from xaibench.harness.running.shelf import Shelf
from xaibench.harness.scoring.board import Board, by_size
from xaibench.harness.scoring.evaluate import Explanation, each_or_alone
from xaibench.harness.settings.choice import Choice

SMALLEST_SHARD, LARGEST_SHARD = 4, 64
SAVE_EVERY_SECONDS = 1.0

Progress = Callable[[str, int, int], None]
"""Told what is being worked on, and how many of how many steps are done."""


class Sweep:
    def __init__(
        self, board: Board, methods: list[Choice], metrics: list[Choice], crew: Crew, cache: Path | None
    ) -> None:
        self.board, self.methods, self.metrics, self.crew = board, methods, metrics, crew
        self.quality: dict[str, Any] | None = None
        self.computed: set[str] = set()  # the methods that needed any work
        self._shelves: list[Shelf] = []

        def shelf(*parts: object) -> Shelf:
            self._shelves.append(Shelf(cache, digest(board.key, crew.device_type, *parts)))
            return self._shelves[-1]

        samples, everything = Keys(board.sample_keys or board.ids), len(board.ids)
        keys = {
            method.label: method.key() + board.background_key * method.entry.wants("background")
            if cache
            else ""
            for method in methods
        }
        counts = {m: 1 if m.entry.standalone else m.options.get("samples") or everything for m in metrics}
        explained = min(everything, max(count * (not m.entry.standalone) for m, count in counts.items()))
        self.predictions = Rows(shelf("predictions"), samples, everything)
        self.checks = {m: Checks(shelf("checks", keys[m.label]), samples, explained) for m in methods}
        self.album = Album(
            board, list(keys), samples, explained, lambda kind, m: shelf(kind, keys.get(m), board.class_names)
        )
        judges = ((m, name) for m in metrics for name, column in m.entry.columns.items() if column.judges)
        self.judge = next(judges, None)  # the metric and column by which a sample is a method's worst
        metric_keys = {m: [m.key() if cache else "", m.entry.timed and crew.hardware] for m in metrics}
        self.scores = {
            (method, metric): Scores(
                shelf(keys[method.label], metric_keys[metric]), samples, counts[metric], list(metric.columns)
            )
            for method in methods
            for metric in metrics
        }
        self._maps = {label: Maps(shelf("maps", key), samples) for label, key in keys.items()}
        self._cells: dict[Address, Cell] = {
            Address("predictions"): self.predictions,
            **{Address("checks", method.label): cell for method, cell in self.checks.items()},
            **{Address("pictures", label): cell for label, cell in self.album.cells.items()},
            **{Address("scores", a.label, b.label): cell for (a, b), cell in self.scores.items()},
        }
        self._examples = dict(zip(board.sizes[::-1], reversed(range(everything)), strict=False))

    def run(self, progress: Progress) -> None:
        """Quality first, then timing in a pass of its own, then the pictures of the worst samples."""
        self.quality = self.board.quality()
        missing = {address: ~cell.known for address, cell in self._cells.items()}
        for label in self.album.cells:
            missing[Address("pictures", label)][len(self.album.first) :] = False
        self.computed |= {address.method for address, own in missing.items() if own.any()} - {""}
        total, done = sum(int(own.sum()) for own in missing.values()), 0
        clocked = {metric.label for metric in self.metrics if metric.entry.timed}
        for timed in (False, True):
            own = {address: mask for address, mask in missing.items() if (address.metric in clocked) == timed}
            for label, count in self._follow(self._jobs(own), timed):
                progress(label, done := done + count, total)
        for method, checks in self.checks.items():
            self._note_worst(method.label, {})
            self.album.draw_overview(method.label, checks.shown, self.predictions.rows)
        worst = self.album.undrawn_worst().items()
        list(self._follow([self._job(p, wanted, self.album.maps) for p, wanted in worst], timed=False))
        if total:
            progress("done", total, total)

    def _follow(self, jobs: Iterable[Job], timed: bool) -> Iterator[tuple[str, int]]:
        """Yields the method at work, and how many more results there are."""
        saved, count = time.monotonic(), 0
        try:
            for event in self.crew.events(self.board, jobs, timed):
                match event:
                    case Step(method):
                        yield method, count
                        count = 0
                    case Explained(method, explanations) if explanations:
                        self._note_worst(method, explanations)
                    case Done(Address("maps", method), rows):
                        self._maps[method].add(rows)
                    case Done(address, rows, failures):
                        self._cells[address].add(rows)
                        self._cells[address].mark(failures)
                        count += len(rows) + len(failures)
                if time.monotonic() > saved + SAVE_EVERY_SECONDS:
                    saved = self._save()
        finally:
            self._save()

    def _save(self) -> float:
        for shelf in self._shelves:
            shelf.save()
        return time.monotonic()

    def _jobs(self, missing: dict[Address, np.ndarray]) -> Iterator[Job]:
        undone = np.zeros(len(self.board.ids), bool)
        for mask in missing.values():
            undone[: len(mask)] |= mask
        shards = list(self._shards(undone))
        for shard in shards:
            parts = {address: shard[shard < len(mask)] for address, mask in missing.items()}
            wanted = {a: own for a, part in parts.items() if (own := part[missing[a][part]].tolist())}
            whole = [wanted]
            if len(shards) < self.crew.size:  # methods then cannot share model calls, but none sits idle
                methods = dict.fromkeys(address.method for address in wanted)
                whole = [{a: own for a, own in wanted.items() if a.method == method} for method in methods]
            yield from (self._job(shard[0], part, self._stored_maps(part)) for part in whole)

    def _job(self, position: int, wanted: Wanted, maps: dict[str, dict[int, Explanation]]) -> Job:
        example = self._examples[self.board.sizes[position]] if self.board.sizes else 0
        return Job(wanted, example, maps)

    def _shards(self, undone: np.ndarray) -> Iterator[np.ndarray]:
        """Cut alike whatever is missing and whoever works, since a batch changes the last digits."""
        for same in by_size(range(len(undone)), self.board.sizes):
            if undone[same].any():
                parts = by_size(same, [], self._shard_size(same[0]))
                yield from (np.array(part) for part in parts if undone[part].any())

    def _shard_size(self, example: int) -> int:
        if self.crew.device_type != "cpu":
            return LARGEST_SHARD
        board = self.board
        (chunk,) = each_or_alone(
            lambda rows: [board.model.prepare(board.load(rows))[0].chunk], [example]
        ).values()
        return min(max(chunk, SMALLEST_SHARD), LARGEST_SHARD) if isinstance(chunk, int) else SMALLEST_SHARD

    def _stored_maps(self, wanted: Wanted) -> dict[str, dict[int, Explanation]]:
        """For the samples that lack only scores. Checks and pictures need the whole map."""
        scored, described = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
        for address, positions in wanted.items():
            (scored if address.metric else described)[address.method].update(positions)
        return {method: self._maps[method].read(own - described[method]) for method, own in scored.items()}

    def _note_worst(self, method: str, made: dict[int, Explanation]) -> None:
        if self.judge:
            metric, name = self.judge
            cell = self._cells[Address("scores", method, metric.label)]
            assert isinstance(cell, Scores)
            merits = cell.values[:, cell.columns.index(name)] * metric.entry.columns[name].sign
            self.album.note_worst(method, merits, {p: own for p, own in made.items() if p < cell.count})
