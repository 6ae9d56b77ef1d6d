"""The driver that runs each node as an actor, on a Ray that the user has started. It is imported only for that."""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from io import BytesIO
from math import ceil
from typing import Any, TypeAlias

from thsub_engine._core.errors import InputError, ThsubError
from thsub_engine._core.util.extras import require
from thsub_engine._core.util.threads import set_thread_count
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.node.node import Node
from thsub_engine.facade import EngineSettings

ray = require("ray", "ray")

Encoded: TypeAlias = bytes | list[tuple[Any, ...]]

START_TIMEOUT = 60.0  # seconds
# These may hold large arrays, which Ray passes without copying.
BULKY_REQUESTS = {m.Push, m.CheckPush, m.Update, m.CheckUpdate, m.OpenSource}
# What Ray raises for a reply when the actor or its machine has died.
DEATHS = (
    ray.exceptions.RayActorError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.ActorUnschedulableError,
    ray.exceptions.ActorPlacementGroupRemoved,
)


class ReferenceSkippingPickler(ray.cloudpickle.Pickler):  # type: ignore[misc,name-defined]
    """Leaves out Ray's references, since Ray never frees the target of one that was pickled outside its own calls."""

    has_skipped = False

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, ray.ObjectRef | ray.actor.ActorHandle):
            self.has_skipped = True
            return object, ()
        return super().reducer_override(value)


def _encode(message: list[Any]) -> Encoded:
    """Pickle a message, unless it is better left to Ray. A call with bytes takes 14% less time than with objects."""
    packed = m.pack(message)
    if not BULKY_REQUESTS.isdisjoint(map(type, message)):
        return packed
    pickler = ReferenceSkippingPickler(pickled := BytesIO())
    pickler.dump(packed)
    return packed if pickler.has_skipped else pickled.getvalue()


def _decode(encoded: Encoded) -> list[Any]:
    return m.unpack(pickle.loads(encoded) if isinstance(encoded, bytes) else encoded)


class NodeActor:
    def __init__(self, node: int, settings: EngineSettings, cpus: float) -> None:
        set_thread_count(ceil(cpus))  # the machine's other cores belong to other actors
        self._node = Node(node, settings)

    def handle(self, encoded: Encoded) -> Encoded:
        return _encode(self._node.handle(_decode(encoded)))


class RayDriver:
    """Runs nodes as actors. `options` and `start_timeout` are `Cluster`'s `ray_options` and `start_timeout`."""

    def __init__(
        self, settings: EngineSettings, options: Mapping[int, Mapping[str, Any]], start_timeout: float | None
    ) -> None:
        if not ray.is_initialized():
            raise ThsubError("backend='ray' attaches to a running Ray; call ray.init() first")
        self.actors: dict[int, Any] = {}
        self._settings = settings
        self._options = options
        self._start_timeout = start_timeout
        self._actor_class = ray.remote(NodeActor)

    def start(self, nodes: Iterable[int]) -> None:
        nodes = list(nodes)
        try:
            self._wait_for({self._launch(node).__ray_ready__.remote(): node for node in nodes})
        except BaseException:
            for node in nodes:
                self.stop(node)
            raise

    def stop(self, node: int) -> None:
        actor = self.actors.pop(node, None)
        if actor is not None and ray.is_initialized():
            ray.kill(actor)

    def check_sendable(self, value: object) -> None:
        try:
            ReferenceSkippingPickler(BytesIO(), protocol=5, buffer_callback=lambda buffer: None).dump(value)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(f"rows, queries and sources must be picklable to reach a Ray node: {error}") from error

    def deliver(self, outbox: m.Outbox) -> Iterator[tuple[int, list[m.Reply] | None]]:
        pending = {node: self.actors[node].handle.remote(_encode(message)) for node, message in outbox.items()}
        for node, reply in pending.items():
            try:
                yield node, _decode(ray.get(reply))
            except DEATHS:
                yield node, None

    def _launch(self, node: int) -> Any:
        self.stop(node)
        options = {"scheduling_strategy": "SPREAD", **self._options.get(node, {})}
        options |= {"max_restarts": 0, "max_task_retries": 0}  # a restarted actor would go on with no rows and no error
        if self._start_timeout is None:
            _check_some_machine_fits(node, options)
        actor = self._actor_class.options(**options).remote(node, self._settings, options.get("num_cpus") or 1)
        self.actors[node] = actor
        return actor

    def _wait_for(self, node_of: dict[Any, int]) -> None:
        """Wait for actors to start, for as long as some do. Ray itself would wait for ever for a resource."""
        timeout, pending = self._start_timeout or START_TIMEOUT, list(node_of)
        while pending:
            ready, pending = ray.wait(pending, num_returns=len(pending), timeout=timeout)
            if not ready:
                node = node_of[pending[0]]
                raise ThsubError(
                    f"Ray has not started node {node}, with the options {dict(self._options.get(node, {}))}, in "
                    f"{timeout:g} seconds; free the resources that it needs, or give a greater start_timeout="
                )
            for reply in ready:
                try:
                    ray.get(reply)
                except ray.exceptions.RayError as error:
                    raise ThsubError(f"Ray cannot start node {node_of[reply]}: {error}") from error


def _check_some_machine_fits(node: int, options: Mapping[str, Any]) -> None:
    asked = {"CPU": options.get("num_cpus"), "GPU": options.get("num_gpus"), "memory": options.get("memory")}
    needs = {name: amount for name, amount in (asked | (options.get("resources") or {})).items() if amount}
    machines = [machine["Resources"] for machine in ray.nodes() if machine["Alive"]] if needs else [{}]
    if not any(all(has.get(name, 0) >= amount for name, amount in needs.items()) for has in machines):
        raise ThsubError(
            f"node {node} needs the resources {needs}, which no machine of this Ray has; change ray_options, or give "
            "start_timeout= to wait for a machine to join"
        )
