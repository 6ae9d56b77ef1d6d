"""Drivers carry messages to nodes. `local` keeps the nodes in this process, and `ray` runs them as Ray actors."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from thsub_engine.distributed.messages import Outbox, Reply


class Driver(Protocol):
    def start(self, nodes: Iterable[int]) -> None:
        """Make empty nodes, in place of any that have these numbers. If one cannot start, raise a `ThsubError`."""

    def stop(self, node: int) -> None: ...

    def check_sendable(self, value: object) -> None:
        """Raise an `InputError` if this cannot travel to a node."""

    def deliver(self, outbox: Outbox) -> Iterator[tuple[int, list[Reply] | None]]:
        """Give each node its message, and yield each one's replies, in any order: None if the node is dead."""
