"""The stated limits. Input past one is a `LimitError`."""

from typing import Final

MAX_ROWS: Final = 2_000_000_000  # a slot number is an int32
MAX_COLUMNS: Final = 4096
MAX_RANKED_COLUMNS: Final = 64
MAX_K: Final = 1_000_000_000
MAX_QUERIES: Final = 10_000_000
