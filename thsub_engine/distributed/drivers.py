"""What carries letters to nodes: the interface, and the driver that keeps every node in this process."""

from collections.abc import Iterator
from typing import Protocol

from thsub_engine.distributed.bare_engine import Settings
from thsub_engine.distributed.messages import Mail, Reply
from thsub_engine.distributed.node import Node


class Driver(Protocol):
    def start(self, node: int) -> None:
        """Make an empty node, in place of any that has this number."""

    def stop(self, node: int) -> None: ...

    def check(self, cargo: object) -> None:
        """Raise an `InputError` if this cannot travel to a node."""

    def deliver(self, mail: Mail) -> Iterator[tuple[int, list[Reply] | None]]:
        """Give each node its letter, and yield each one's reply, in any order: None if the node is dead."""


class LocalDriver:
    def __init__(self, settings: Settings) -> None:
        self.nodes: dict[int, Node] = {}
        self._settings = settings

    def start(self, node: int) -> None:
        self.nodes[node] = Node(node, self._settings)

    def stop(self, node: int) -> None:
        del self.nodes[node]

    def check(self, cargo: object) -> None:
        """Anything can."""

    def deliver(self, mail: Mail) -> Iterator[tuple[int, list[Reply] | None]]:
        for node, letter in mail.items():
            yield node, self.nodes[node].handle(letter)
