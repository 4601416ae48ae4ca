"""Does jobs on one board. The same code runs in the user's process and on a cluster."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from xaibench.core.probe import Probe
from xaibench.core.truth import reliance
from xaibench.harness.running.album import draw, stored_picture
from xaibench.harness.running.job import Address, Done, Event, Explained, Job, Step, Wanted
from xaibench.harness.scoring.board import Board
from xaibench.harness.scoring.deadline import with_deadline
from xaibench.harness.scoring.evaluate import Explanation, Row, each_or_alone, explain, measure
from xaibench.harness.scoring.isolation import Isolation, with_own_memo
from xaibench.harness.settings.choice import Choice

MOST_CACHED_FEATURES = 4096  # pixel maps of a large data set would fill the disk


class Shard:
    """A few samples in memory. Its probes share their model calls."""

    def __init__(self, board: Board, positions: list[int]) -> None:
        self.rows, self._whole = (
            {position: row for row, position in enumerate(positions)},
            board.probe(positions),
        )

    def probe(self, positions: list[int]) -> Probe:
        return self._whole.take([self.rows[position] for position in positions])


class Worker:
    def __init__(self, board: Board, methods: list[Choice], metrics: list[Choice]) -> None:
        self.board, self._isolation, self._examples = board, Isolation(board.model), set[int]()
        self._methods = {method.label: with_deadline(with_own_memo(method)) for method in methods}
        self._metrics = {metric.label: with_deadline(with_own_memo(metric)) for metric in metrics}

    def work(self, job: Job) -> Iterator[Event]:
        """A sample that cannot be loaded or predicted fails in all its cells, and spoils no other."""
        yield Step()
        if job.example not in self._examples:
            self._examples.add(job.example)
            each_or_alone(lambda rows: [self.board.model.prepare(self.board.load(rows))], [job.example])
        shards, failures = _divided(
            each_or_alone(lambda rows: [Shard(self.board, rows)] * len(rows), job.positions)
        )
        for address, positions in job.within(failures).items():
            yield Done(address, {}, {position: failures[position] for position in positions})
        for shard in dict.fromkeys(shards.values()):
            yield from self._work_on(shard, job.within(shard.rows), job.maps)

    def _work_on(
        self, shard: Shard, wanted: Wanted, maps: dict[str, dict[int, Explanation]]
    ) -> Iterator[Event]:
        for address, positions in wanted.items():
            if address == Address("predictions"):
                yield _done(address, positions, lambda rows: self._predict(shard.probe(rows)), {})
            elif address == Address("pictures"):
                yield _done(address, positions, partial(self._draw, shard, None, {}), {})
        for label, method in self._methods.items():
            if own := {
                address: positions for address, positions in wanted.items() if address.method == label
            }:
                yield from self._judge(shard, method, own, maps.get(label, {}))

    def _judge(
        self, shard: Shard, method: Choice, wanted: Wanted, known: dict[int, Explanation]
    ) -> Iterator[Event]:
        yield Step(method.label)
        standalone = {label for label, metric in self._metrics.items() if metric.entry.standalone}
        needed = {p for address, own in wanted.items() if address.metric not in standalone for p in own}
        fresh = each_or_alone(
            lambda rows: self._isolation.run([method], shard.probe(rows), partial(explain, method)),
            sorted(needed - known.keys()),
        )
        made, failures = _divided(fresh)
        maps = known | made
        small = {p: own.scores for p, own in made.items() if len(own.scores) <= MOST_CACHED_FEATURES}
        yield Done(Address("maps", method.label), {p: {"scores": s.cpu().numpy()} for p, s in small.items()})
        for address, positions in wanted.items():
            if address.kind == "checks":
                yield _done(address, positions, lambda rows: [self._check(maps[p]) for p in rows], failures)
            elif address.kind == "pictures":
                yield _done(address, positions, partial(self._draw, shard, method, maps), failures)
            else:
                yield Step(method.label, address.metric)
                score = partial(self._score, shard, method, self._metrics[address.metric], maps)
                yield _done(address, positions, score, {} if address.metric in standalone else failures)
        yield Explained(method.label, made)

    def _predict(self, probe: Probe) -> list[Row]:
        batch, told = probe.batch, self.board.targets is not None
        predicted = probe.engine.logits(batch.x, batch.context).argmax(1) if told else probe.target
        labels = [None] * len(batch) if batch.labels is None else batch.labels.tolist()
        rows = zip(
            labels, predicted.tolist(), probe.target.tolist(), *reliance(probe).T.tolist(), strict=True
        )
        names = ("label", "predicted", "explained", "without_marked", "without_others")
        return [dict(zip(names, row, strict=True)) for row in rows]

    def _check(self, explanation: Explanation) -> Row:
        shown = self.board.modality.draws_overview
        return explanation.check | ({"scores": explanation.scores.tolist()} if shown else {})

    def _draw(
        self, shard: Shard, method: Choice | None, maps: dict[int, Explanation], positions: list[int]
    ) -> list[Row]:
        def each(probe: Probe) -> list[Row]:
            denses = [maps[position].dense if method else None for position in positions]
            pictures = (draw(self.board, probe.take([row]), method, own) for row, own in enumerate(denses))
            return list(map(stored_picture, pictures))

        return self._isolation.run([method] if method else [], shard.probe(positions), each)

    def _score(
        self, shard: Shard, method: Choice, metric: Choice, maps: dict[int, Explanation], positions: list[int]
    ) -> list[Row]:
        own = [maps[position] for position in positions if not metric.entry.standalone]
        at_work = [metric, method] if metric.entry.wants("explain") else [metric]
        rows = self._isolation.run(
            at_work, shard.probe(positions), lambda probe: measure(metric, method, probe, own)
        )
        return [{f"scores:{column.pop('column')}": column for column in columns} for columns in rows]


def _done(
    address: Address, positions: list[int], work: Callable[[list[int]], list[Row]], hopeless: dict[int, str]
) -> Done:
    rows, failures = _divided(each_or_alone(work, [p for p in positions if p not in hopeless]))
    return Done(address, rows, failures | {p: hopeless[p] for p in positions if p in hopeless})


def _divided[T](outcomes: Mapping[int, T | str]) -> tuple[dict[int, T], dict[int, str]]:
    statuses = {position: outcome for position, outcome in outcomes.items() if isinstance(outcome, str)}
    return {p: outcome for p, outcome in outcomes.items() if not isinstance(outcome, str)}, statuses
