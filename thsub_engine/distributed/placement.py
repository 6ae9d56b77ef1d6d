"""Which node holds each pushed key, so that a key is never held twice."""

from collections.abc import Hashable, Iterable, Sequence
from zlib import crc32


class Directory:
    """The node of every key that has been pushed and may still be held.

    A hash places only new keys, so nodes may join and leave, and rows may be pushed to chosen nodes, in any mix.
    """

    def __init__(self) -> None:
        self._homes: dict[Hashable, int] = {}
        self._expiries: dict[Hashable, int] = {}  # under a time window: the step by which each key's rows have left
        self._sweep_at = 1024

    def home(self, key: Hashable) -> int | None:
        return self._homes.get(key)

    def place(self, keys: list[Hashable], nodes: Sequence[int], closed: int | None) -> list[int]:
        """A node for each key: its home, or else one of `nodes` by its hash."""
        chosen: dict[Hashable, int] = {}
        for key in dict.fromkeys(keys):
            home = self._homes.get(key)
            if home is None or (closed is not None and self._expiries[key] <= closed):
                home = nodes[crc32(repr(key).encode()) % len(nodes)]
            chosen[key] = home
        return [chosen[key] for key in keys]

    def record(self, keys: list[Hashable], nodes: list[int], expiries: list[int] | None) -> None:
        self._homes.update(zip(keys, nodes, strict=True))
        if expiries is not None:
            for key, expiry in zip(keys, expiries, strict=True):
                self._expiries[key] = max(expiry, self._expiries.get(key, expiry))

    def forget(self, keys: Iterable[Hashable]) -> None:
        for key in keys:
            self._homes.pop(key, None)
            self._expiries.pop(key, None)

    def leave(self, node: int) -> None:
        self.forget([key for key, home in self._homes.items() if home == node])

    def expire(self, closed: int) -> None:
        """Drop the keys whose rows have left the window, each time that the directory has doubled."""
        if len(self._expiries) >= self._sweep_at:
            self.forget([key for key, expiry in self._expiries.items() if expiry <= closed])
            self._sweep_at = 2 * len(self._expiries) + 1024
