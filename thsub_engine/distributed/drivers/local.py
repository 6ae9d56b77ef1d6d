"""The driver that keeps every node in this process."""

from collections.abc import Iterable, Iterator

from thsub_engine.distributed.messages import Outbox, Reply
from thsub_engine.distributed.node.node import Node
from thsub_engine.facade import EngineSettings


class LocalDriver:
    def __init__(self, settings: EngineSettings) -> None:
        self.nodes: dict[int, Node] = {}
        self._settings = settings

    def start(self, nodes: Iterable[int]) -> None:
        self.nodes.update((node, Node(node, self._settings)) for node in nodes)

    def stop(self, node: int) -> None:
        del self.nodes[node]

    def check_sendable(self, value: object) -> None:
        """Accept anything, since nothing is copied."""

    def deliver(self, outbox: Outbox) -> Iterator[tuple[int, list[Reply] | None]]:
        for node, message in outbox.items():
            yield node, self.nodes[node].handle(message)
