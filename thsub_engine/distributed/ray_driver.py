"""The driver that runs each node as an actor, on a Ray that the user has started."""

import pickle
from collections.abc import Iterator, Mapping
from math import ceil
from typing import Any

from thsub_engine._core.errors import InputError, ThsubError
from thsub_engine._core.util.extras import require
from thsub_engine._core.util.threads import set_thread_count
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.bare_engine import Settings
from thsub_engine.distributed.node import Node

Sealed = bytes | list[tuple[Any, ...]]

# These may hold large arrays or Ray's own references, which Ray knows best how to carry.
CARGO = {m.Take, m.Check, m.Attach}


def _sealed(letter: list[Any]) -> Sealed:
    """Ray passes bytes on much sooner than it serialises objects."""
    packed = m.pack(letter)
    return require("ray", "ray").cloudpickle.dumps(packed) if CARGO.isdisjoint(map(type, letter)) else packed


def _opened(sealed: Sealed) -> list[Any]:
    return m.unpack(pickle.loads(sealed) if isinstance(sealed, bytes) else sealed)


class NodeActor:
    def __init__(self, node: int, settings: Settings, cpus: float) -> None:
        set_thread_count(ceil(cpus))  # the machine's other cores belong to other actors
        self._node = Node(node, settings)

    def handle(self, sealed: Sealed) -> Sealed:
        return _sealed(self._node.handle(_opened(sealed)))


class RayDriver:
    def __init__(self, settings: Settings, options: Mapping[int, Mapping[str, Any]]) -> None:
        self._ray = require("ray", "ray")
        if not self._ray.is_initialized():
            raise ThsubError("backend='ray' attaches to a running Ray; call ray.init() first")
        self.actors: dict[int, Any] = {}
        self._settings = settings
        self._options = options
        self._actor_class = self._ray.remote(NodeActor)

    def start(self, node: int) -> None:
        self.stop(node)
        # An actor that Ray restarted would go on with no rows and no error.
        options = {"scheduling_strategy": "SPREAD", **self._options.get(node, {})}
        options |= {"max_restarts": 0, "max_task_retries": 0}
        self.actors[node] = self._actor_class.options(**options).remote(
            node, self._settings, options.get("num_cpus") or 1
        )

    def stop(self, node: int) -> None:
        actor = self.actors.pop(node, None)
        if actor is not None and self._ray.is_initialized():
            self._ray.kill(actor)

    def check(self, cargo: object) -> None:
        try:
            self._ray.cloudpickle.dumps(cargo, protocol=5, buffer_callback=lambda buffer: None)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(f"rows, queries and sources must be picklable to reach a Ray node: {error}") from error

    def deliver(self, mail: m.Mail) -> Iterator[tuple[int, list[m.Reply] | None]]:
        pending = {node: self.actors[node].handle.remote(_sealed(letter)) for node, letter in mail.items()}
        for node, reply in pending.items():
            try:
                yield node, _opened(self._ray.get(reply))
            except (self._ray.exceptions.RayActorError, self._ray.exceptions.OutOfMemoryError):
                yield node, None
