"""What carries letters to nodes: the interface, and the driver that keeps every node in this process."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from thsub_engine.distributed.bare_engine import Settings
from thsub_engine.distributed.messages import Mail, Reply
from thsub_engine.distributed.node import Node


class Driver(Protocol):
    def start(self, nodes: Iterable[int]) -> None:
        """Make empty nodes, in place of any that have these numbers. If one cannot start, raise a `ThsubError`."""

    def stop(self, node: int) -> None: ...

    def check_sendable(self, value: object) -> None:
        """Raise an `InputError` if this cannot travel to a node."""

    def deliver(self, mail: Mail) -> Iterator[tuple[int, list[Reply] | None]]:
        """Give each node its letter, and yield each one's reply, in any order: None if the node is dead."""


class LocalDriver:
    def __init__(self, settings: Settings) -> None:
        self.nodes: dict[int, Node] = {}
        self._settings = settings

    def start(self, nodes: Iterable[int]) -> None:
        self.nodes.update((node, Node(node, self._settings)) for node in nodes)

    def stop(self, node: int) -> None:
        del self.nodes[node]

    def check_sendable(self, value: object) -> None:
        """Anything can."""

    def deliver(self, mail: Mail) -> Iterator[tuple[int, list[Reply] | None]]:
        for node, letter in mail.items():
            yield node, self.nodes[node].handle(letter)
