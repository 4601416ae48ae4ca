"""Who does the jobs. By default, the user's own process."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, pairwise
from typing import Any, Protocol

import torch

from xaibench.core.device import Device, choose_device
from xaibench.harness.running.job import Event, Job, Step
from xaibench.harness.running.worker import Worker
from xaibench.harness.scoring.board import Board
from xaibench.harness.settings.choice import Choice
from xaibench.harness.settings.environment import hardware
from xaibench.harness.settings.plugins import PluginFiles
from xaibench.harness.settings.suite import Suite


class Crew(Protocol):
    size: int
    device_type: str
    planning_device: torch.device  # of the user's own process
    pack: Callable[[Any], Any] | None  # for `plan`

    @property
    def hardware(self) -> str:
        """That timed jobs run on."""

    def events(self, board: Board, jobs: Iterable[Job], timed: bool) -> Iterator[Event]:
        """A `timed` job has its device to itself."""


class OneProcess:
    size = 1
    pack: Callable[[Any], Any] | None = None

    def __init__(self, device: torch.device, methods: list[Choice], metrics: list[Choice]) -> None:
        self.hardware, self.device_type, self._choices = hardware(device), device.type, (methods, metrics)
        self.planning_device = device
        self._worker: Worker | None = None

    def events(self, board: Board, jobs: Iterable[Job], timed: bool) -> Iterator[Event]:
        if self._worker is None or self._worker.board is not board:
            self._worker = Worker(board, *self._choices)
        for job, following in pairwise(chain(jobs, [None])):
            assert job
            with ThreadPoolExecutor(1) as reader:
                for event in self._worker.work(job):
                    # Once this job's own samples are loaded.
                    if following and not timed and event != Step():
                        reader.submit(board.read_ahead, following.positions)
                        following = None
                    yield event


@contextmanager
def crew_for(
    suite: Suite,
    files: PluginFiles,
    device: Device,
    workers: int | None,
    ray_address: str | None,
    say: Callable[[str], None],
) -> Iterator[Crew]:
    if workers in (None, 1) and not ray_address:
        yield OneProcess(choose_device(device), suite.methods, suite.metrics)
        return
    from xaibench.harness.running.cluster import Cluster
    from xaibench.harness.running.connection import ray_connection
    from xaibench.harness.running.remote import Parcel

    def pack(build: Callable[[torch.device], Board]) -> Parcel:
        return Parcel.of(files, build, suite.methods, suite.metrics)

    kind = str(device or "auto")
    with ray_connection(ray_address) as ray, Cluster(ray, workers, kind, pack, say).at_work() as cluster:
        yield cluster
