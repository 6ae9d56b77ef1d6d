from collections.abc import Callable
from typing import Any, final

@final
class RecordDecoder:
    def __init__(self, join: Callable[[str, list[Any]], Any], unpack: Callable[[bytes], list[Any]]) -> None: ...
    def decode(self, data: bytes | bytearray | memoryview) -> list[list[Any]]: ...
