"""The stated limits. Input past one is a `LimitError`."""

from typing import Final

from thsub_engine._core.errors import LimitError, short_repr

MAX_ROWS: Final = 2_000_000_000  # a slot number is an int32
DEFAULT_MAX_ROWS: Final = 100_000_000
MAX_COLUMNS: Final = 4096
MAX_RANKED_COLUMNS: Final = 64
MAX_K: Final = 1_000_000_000
MAX_QUERIES: Final = 10_000_000
MAX_LISTED_VALUES: Final = 10_000_000  # in one condition


def too_many_columns(name: object) -> LimitError:
    return LimitError(f"column {short_repr(name)} is one past the limit of {MAX_COLUMNS:,}; choose some with columns=")


def too_many_rows(most: int) -> LimitError:
    return LimitError(f"the batch has over {most:,} rows, which is more than max_rows allows; raise it, or push less")
