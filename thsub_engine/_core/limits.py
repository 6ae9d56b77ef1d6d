"""The stated limits. Input past one is a `LimitError`."""

from typing import Final

from thsub_engine._core.errors import LimitError, short_repr

MAX_ROWS: Final = 2_000_000_000  # a slot number is an int32
DEFAULT_MAX_ROWS: Final = 100_000_000
MAX_COLUMNS: Final = 4096  # that the held rows have between them
MAX_KNOWN_COLUMNS: Final = 10_000  # names that the store remembers, with those that no held row has any more
MAX_RANKED_COLUMNS: Final = 64
MAX_K: Final = 1_000_000_000
MAX_QUERIES: Final = 10_000_000
MAX_SPANS: Final = 1000  # different ones in an engine; each step visits them all
MAX_LISTED_VALUES: Final = 10_000_000  # in one condition
MAX_COMBINATIONS: Final = 100_000  # groups that one row joins, where several columns of `by` hold lists
# An iterator may be endless, so a batch that has no length is cut off while that still takes only seconds.
MAX_ITERATOR_ROWS: Final = 5_000_000
MAX_ITERATOR_VALUES: Final = 30_000_000

OUTPUT_NAMES: Final = frozenset({"_seq", "_score", "_rank", "_query", "_end", "_op"})  # no pushed column may have one


def too_many_columns(name: object) -> LimitError:
    return LimitError(f"column {short_repr(name)} is one past the limit of {MAX_COLUMNS:,}; choose some with columns=")


def too_many_rows(most: int) -> LimitError:
    return LimitError(f"the batch has over {most:,} rows, which is more than max_rows allows; raise it, or push less")


def iterator_too_long() -> LimitError:
    most = f"{MAX_ITERATOR_ROWS:,} rows or {MAX_ITERATOR_VALUES:,} values"
    return LimitError(f"an iterator gave more than {most}; push it in parts, with itertools.islice, or as a list")
