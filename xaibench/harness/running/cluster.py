"""A crew of Ray actors: one per GPU, or a share of a machine's cores each."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from xaibench.errors import InputError, WorkerError, describe
from xaibench.harness.running.job import Done, Event, Job, Step
from xaibench.harness.running.remote import Machine, RemoteWorker
from xaibench.harness.scoring.board import Board
from xaibench.harness.settings.environment import code_digest, versions

MOST_DEATHS = 2  # of workers, at one step of one job; the first may be the machine's fault
MOST_LOST_JOBS = 3  # to one step; then it is not tried again
MOST_FAILED_STARTS = 3
SILENT_SECONDS = 120


@dataclass(eq=False)
class _Seat:
    """A place for one worker, which a new one takes if it dies."""

    actor: Any = None
    call: Any = None  # the answer that it owes
    machine: Machine | None = None  # known once it has started
    board: object = None  # the recipe of the board that it holds
    job: Job | None = None
    step: Step = field(default_factory=Step)
    failed_starts: int = 0


class Cluster:
    planning_device = torch.device("cpu")  # the GPUs are the workers' alone

    def __init__(
        self,
        ray: Any,
        workers: int | None,
        device: str,
        pack: Callable[[Any], Any],
        say: Callable[[str], None],
    ) -> None:
        self._ray, self._say = ray, say
        self.pack: Callable[[Any], Any] | None = pack
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self.device_type, self.size, self._cores, self._share = _places(nodes, workers, device)
        self._seats = [_Seat() for _ in range(self.size)]
        self._recipe: object = None
        self._parcel: Any = None
        self._lost: Counter[Step] = Counter()

    @contextmanager
    def at_work(self) -> Iterator["Cluster"]:
        """The workers start while the caller loads its models."""
        try:
            for seat in self._seats:
                self._hire(seat)
            yield self
        finally:
            for seat in self._seats:
                if seat.actor:
                    self._ray.kill(seat.actor)

    @cached_property
    def hardware(self) -> str:
        """The commonest kind, since times from different kinds could not be compared."""
        while not all(seat.machine for seat in self._seats):
            list(self._listen([]))
        kinds = Counter(sorted(seat.machine.hardware for seat in self._seats if seat.machine))
        return kinds.most_common(1)[0][0]

    def events(self, board: Board, jobs: Iterable[Job], timed: bool) -> Iterator[Event]:
        queue, waiting = iter(jobs), list[Job]()
        while True:
            if not waiting and (job := next(queue, None)):
                waiting.append(job)
            if not waiting and not any(seat.job for seat in self._seats):
                return
            if waiting and (seat := self._free_seat(timed)):
                yield from self._assign(seat, board, waiting.pop(), timed)
            else:
                yield from self._listen(waiting)

    def _free_seat(self, timed: bool) -> _Seat | None:
        busy = {seat.machine.device for seat in self._seats if seat.machine and seat.job}
        for seat in self._seats:
            if seat.machine and not seat.job:
                suits = seat.machine.hardware == self.hardware and seat.machine.device not in busy
                if suits or not timed:
                    return seat
        return None

    def _assign(self, seat: _Seat, board: Board, job: Job, timed: bool) -> Iterator[Event]:
        assert board.recipe
        if self._recipe is not board.recipe:
            self._recipe, self._parcel, self._lost = board.recipe, self._ray.put(board.recipe()), Counter()
        for step in (step for step, count in self._lost.items() if count >= MOST_LOST_JOBS):
            yield from job.abandon(step, _death_of(step))
        if job.wanted:
            parcel = None if seat.board is board.recipe else self._parcel
            threads = self._cores if timed and self.device_type == "cpu" else self._share["num_cpus"]
            seat.job, seat.step, seat.board = job, Step(), board.recipe
            seat.call = seat.actor.begin.remote(parcel, job, max(1, int(threads)))

    def _listen(self, waiting: list[Job]) -> Iterator[Event]:
        """Takes one answer. Workers go step by step, so it is known at which one any of them dies."""
        owing = {seat.call: seat for seat in self._seats if seat.call}
        if not owing:
            raise WorkerError(f"no worker is left on {self.hardware}, where the other times were measured")
        working = any(seat.job for seat in self._seats)
        while not (ready := self._ray.wait(list(owing), timeout=None if working else SILENT_SECONDS)[0]):
            self._say(f"Waiting for Ray to start {len(owing)} workers, each with {self._share}.")
        (call,) = ready
        seat, errors = owing[call], self._ray.exceptions
        try:
            answer, seat.call = self._ray.get(call), None
        except errors.RayTaskError as error:
            known = isinstance(error.cause, InputError)
            raise (
                error.cause if known else WorkerError(f"a worker fails: {describe(error.cause)}")
            ) from error
        except errors.RayError as error:
            yield from self._mourn(seat, waiting, error)
            return
        if seat.job is None:
            seat.machine, seat.failed_starts = answer, 0
            return
        for done in (event for event in answer if isinstance(event, Done)):
            seat.job.settle(done)
        if answer and isinstance(answer[-1], Step):
            seat.step, seat.call = answer[-1], seat.actor.advance.remote()
        else:
            seat.job = None
        yield from answer

    def _mourn(self, seat: _Seat, waiting: list[Job], error: Exception) -> Iterator[Event]:
        job, step = seat.job, seat.step
        seat.failed_starts += job is None
        if seat.failed_starts >= MOST_FAILED_STARTS:
            raise WorkerError(f"a worker cannot start: {error}") from error
        self._ray.kill(seat.actor)
        self._hire(seat)
        if job:
            self._say(f"A worker died {_during(step)}; another takes its place as soon as Ray has room.")
            job.deaths[step] += 1
            if job.deaths[step] >= MOST_DEATHS:
                self._lost[step] += 1
                yield from job.abandon(step, _death_of(step))
            waiting.append(job)

    def _hire(self, seat: _Seat) -> None:
        actor = self._ray.remote(**self._share, scheduling_strategy="SPREAD")(RemoteWorker).remote()
        seat.actor, seat.machine, seat.board, seat.job = actor, None, None, None
        seat.call = actor.start.remote(self.device_type, self._cores, code_digest(), versions())


def _places(
    nodes: list[dict[str, float]], workers: int | None, device: str
) -> tuple[str, int, int, dict[str, float]]:
    """The kind of device, the number of workers, the smallest machine's cores, and what a worker reserves."""
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    kind = ("cuda" if gpus else "cpu") if device == "auto" else device
    if kind not in ("cpu", "cuda"):
        raise InputError(
            f"with workers, the device is cpu or cuda, not {device}; CUDA_VISIBLE_DEVICES picks GPUs"
        )
    if kind == "cuda" and (workers or 1) > gpus:
        raise InputError(f"each worker needs a GPU, and Ray has {gpus}; use fewer --workers, or --device cpu")
    if not (nodes := [node for node in nodes if node.get("CPU") and (kind == "cpu" or node.get("GPU"))]):
        raise InputError("no machine of the cluster offers a CPU")
    size, cores = workers or (gpus if kind == "cuda" else len(nodes)), int(min(node["CPU"] for node in nodes))
    each = min(
        node["CPU"] / (node["GPU"] if kind == "cuda" else math.ceil(size / len(nodes))) for node in nodes
    )
    share = {"num_cpus": int(each) or math.floor(each * 1000) / 1000, "num_gpus": int(kind == "cuda")}
    return kind, size, cores, share


def _during(step: Step) -> str:
    if step.metric:
        return f"while {step.metric} scored {step.method}"
    return f"in {step.method}" if step.method else "while loading samples"


def _death_of(step: Step) -> str:
    return f"failed: workers keep dying {_during(step)}, from a crash, a hang or lack of memory"
