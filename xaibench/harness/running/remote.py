"""What runs in a Ray actor: it builds a board from a parcel, and has a `Worker` do jobs on it."""

import pickle
import socket
import sys
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from xaibench.core.device import choose_device, exact_arithmetic
from xaibench.core.registry import REGISTRY
from xaibench.core.state import path_digest
from xaibench.errors import InputError, describe
from xaibench.harness.running.job import Event, Explained, Job, Step
from xaibench.harness.running.worker import Worker
from xaibench.harness.scoring import deadline
from xaibench.harness.scoring.board import Board
from xaibench.harness.settings.choice import Choice
from xaibench.harness.settings.environment import code_digest, hardware, versions
from xaibench.harness.settings.plugins import PluginFiles, load_installed


@dataclass(frozen=True)
class Machine:
    hardware: str
    device: str  # equal for workers that would slow each other down


@dataclass(frozen=True)
class Parcel:
    """It only ever travels from the user's process to its own workers."""

    path: list[str]  # where the sender imports from
    content: bytes

    @classmethod
    def of(
        cls, files: PluginFiles, build: Callable[[torch.device], Board], *choices: list[Choice]
    ) -> "Parcel":
        """The user's own files go by value, so the workers need no copy of them."""
        from ray import cloudpickle

        own = set(files.own_modules().values())
        rules = {key: entry for key, entry in REGISTRY.items() if entry.kind == "rule"}
        values = (value for kind in choices for choice in kind for value in choice.parameters.values())
        named = {path: path_digest(path) for path in values if isinstance(path, Path) and path.is_file()}
        try:
            for module in own:
                cloudpickle.register_pickle_by_value(module)
            return cls(sys.path, cloudpickle.dumps((rules, named, build, choices)))
        except Exception as error:
            raise InputError(
                f"the model or a plugin cannot be sent to the workers ({describe(error)}); "
                "make that object inside the function that uses it, or install the plugin as a package"
            ) from error
        finally:
            for module in own:
                cloudpickle.unregister_pickle_by_value(module)

    def open(self, device: torch.device) -> Worker:
        sys.path += [folder for folder in self.path if folder not in sys.path]
        try:
            rules, files, build, choices = pickle.loads(self.content)
        except ImportError as error:
            raise InputError(f"{socket.gethostname()} lacks a package that the run uses: {error}") from error
        REGISTRY.update(rules)
        for path, content in files.items():
            if not path.is_file() or path_digest(path) != content:
                raise InputError(
                    f"{socket.gethostname()} needs the same {path} as the machine that began the run"
                )
        return Worker(build(device), *choices)


class RemoteWorker:
    _worker: Worker | None = None
    _events: Iterator[Event]

    def start(self, device_type: str, cores: int, code: str, libraries: dict[str, str]) -> Machine:
        host = socket.gethostname()
        if code_digest() != code:
            odd = [name for name in libraries | versions() if libraries.get(name) != versions().get(name)]
            raise InputError(
                f"{host} has another version of {', '.join(odd) or 'xaibench'} than this machine"
            )
        load_installed()
        deadline.expendable, self._device = True, choose_device(device_type)
        torch.set_num_threads(cores)
        return Machine(hardware(self._device), host if device_type == "cpu" else uuid.uuid4().hex)

    @exact_arithmetic()
    def begin(self, parcel: Parcel | None, job: Job, threads: int) -> list[Event]:
        """Without a `parcel`, on the same board as before."""
        torch.set_num_threads(threads)
        if parcel:
            if self._worker:
                self._worker.board.model.release()
            self._worker = parcel.open(self._device)
        assert self._worker
        self._worker.board.verify(job.positions)
        self._events = self._worker.work(job)
        return self.advance()

    @exact_arithmetic()
    def advance(self) -> list[Event]:
        """Up to the next step's announcement, or the job's end."""
        events: list[Event] = []
        for event in self._events:
            if not isinstance(event, Explained):  # making a few maps again costs less than sending all
                events.append(event)
            if isinstance(event, Step):
                break
        return events
