"""The driver that runs each node as an actor, on a Ray that the user has started."""

from collections.abc import Iterator, Mapping
from pickle import PicklingError
from typing import Any

from thsub_engine._core.errors import InputError, ThsubError
from thsub_engine._core.extras import require
from thsub_engine.distributed.holdings import Settings
from thsub_engine.distributed.messages import Mail, Reply, pack, unpack
from thsub_engine.distributed.node import Node


class NodeActor:
    def __init__(self, node: int, settings: Settings) -> None:
        self._node = Node(node, settings)

    def handle(self, packed: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        return pack(self._node.handle(unpack(packed)))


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
        self.actors[node] = self._actor_class.options(**options).remote(node, self._settings)

    def stop(self, node: int) -> None:
        actor = self.actors.pop(node, None)
        if actor is not None and self._ray.is_initialized():
            self._ray.kill(actor)

    def check(self, cargo: object) -> None:
        try:
            self._ray.cloudpickle.dumps(cargo, protocol=5, buffer_callback=lambda buffer: None)
        except (PicklingError, TypeError, AttributeError) as error:
            raise InputError(f"rows, queries and sources must be picklable to reach a Ray node: {error}") from error

    def deliver(self, mail: Mail) -> Iterator[tuple[int, list[Reply] | None]]:
        pending = {node: self.actors[node].handle.remote(pack(letter)) for node, letter in mail.items()}
        for node, reply in pending.items():
            try:
                yield node, unpack(self._ray.get(reply))
            except (self._ray.exceptions.RayActorError, self._ray.exceptions.OutOfMemoryError):
                yield node, None
