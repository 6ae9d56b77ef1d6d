"""A column's example: one small value from which Arrow infers the type of all the objects that the column has held.

The few rows of a delta may not show their column's type: they may all be None or `[]`, or have fewer decimals than
others. So `export` puts the example before them. It keeps no text and no payload: that of `{"a": ["x", "y"]}` is
`{"a": [""]}`.
"""

from datetime import UTC, date, time, timedelta
from decimal import Decimal
from itertools import islice
from uuid import UUID

import numpy as np

from cpython.datetime cimport PyDateTime_Check, PyDateTime_CheckExact, datetime_tzinfo, import_datetime
from libc.stdint cimport INT64_MAX

import_datetime()

cdef enum:
    # These bound the work on one value, however large or cyclic it is.
    MOST_DEPTH = 4
    MOST_ITEMS = 4      # of a list
    MOST_FIELDS = 64    # of a dict
    DECIMAL_DIGITS = 38  # all that Arrow's decimal128 holds

cdef tuple OWN_EXAMPLES = (date, time, timedelta, UUID, np.datetime64, np.timedelta64, np.number, np.bool_)
cdef object ARRAY = np.ndarray
cdef dict BLANKS = {str: "", bytes: b"", bytearray: b"", bool: False, float: 0.0}


cdef object widened(example, value):
    """Return an example that covers `value` too: `example` itself if it does already, or if no type covers both."""
    return _widened(example, value, MOST_DEPTH)


cdef object _widened(example, value, int depth):
    if PyDateTime_Check(value):
        return value if example is None else _widened_datetime(example, value)
    kind = type(value)
    if kind is type(example) and (kind is float or kind is str):
        return example
    if kind is not dict and kind is not int and kind in BLANKS:
        return BLANKS[kind] if example is None or (kind is float and type(example) is int) else example
    if kind is int:
        if example is None or (type(example) is int and value > INT64_MAX >= example):
            return 0 if value <= INT64_MAX else 1 << 63  # Arrow then takes uint64
        return example
    if kind is list or kind is dict or kind is tuple or kind is set or kind is frozenset or kind is ARRAY:
        return _widened_container(example, value, depth - 1) if depth else example
    if kind is Decimal:
        return _widened_decimal(example, value)
    if example is None:
        return value if isinstance(value, OWN_EXAMPLES) else None
    is_duration = isinstance(example, timedelta) and kind is not timedelta  # only pandas' have nanoseconds
    return _finer(example, value, "nanoseconds") if is_duration else example


cdef object _widened_container(example, value, int depth):
    kind = type(value)
    if kind is dict:
        if example is None or type(example) is dict:
            return _widened_fields({} if example is None else example, value, depth)
        return example
    if kind is ARRAY and (value.ndim != 1 or value.dtype != object):
        return value[:0].copy() if example is None and value.ndim == 1 else example
    if kind is tuple and len(value) == 2 and (example is None or type(example) is tuple):  # may be a map's entry
        first, second = example or (None, None)
        pair = _widened(first, value[0], depth), _widened(second, value[1], depth)
        return example if example is not None and pair[0] is first and pair[1] is second else pair
    if example is None or type(example) is list:
        return _widened_items([] if example is None else example, value, depth)
    return example


cdef list _widened_items(list example, items, int depth):
    known = item_example = example[0] if example else None
    for item in items if len(items) <= MOST_ITEMS else islice(items, MOST_ITEMS):
        item_example = _widened(item_example, item, depth)
    return example if item_example is known else [item_example]


cdef dict _widened_fields(dict example, dict fields, int depth):
    if len(fields) > MOST_FIELDS:
        fields = dict(islice(fields.items(), MOST_FIELDS))
    for name, value in fields.items():
        if type(name) is str and (len(example) < MOST_FIELDS or name in example):
            known = example.get(name)
            wider = _widened(known, value, depth)
            if wider is not known or (known is None and name not in example):
                example = {**example, name: wider}
    return example


cdef object _widened_decimal(example, value):
    """Return the greatest number with the most decimals so far, which gives every table one precision."""
    if example is not None and (type(example) is not Decimal or example.same_quantum(value)) or not value.is_finite():
        return example
    exponent = min(value.as_tuple().exponent, 0)
    if example is not None and example.as_tuple().exponent <= exponent:
        return example
    return Decimal((0, (9,) * DECIMAL_DIGITS, exponent))


cdef object _widened_datetime(example, value):
    """Prefer a time with nanoseconds, and move to UTC once zones differ."""
    if not PyDateTime_Check(example):
        return example
    zone, own = datetime_tzinfo(example), datetime_tzinfo(value)
    if not PyDateTime_CheckExact(value):
        example = _finer(example, value, "nanosecond")
    if zone is own or zone is None or own is None or datetime_tzinfo(example) is UTC or str(zone) == str(own):
        return example
    return example.replace(tzinfo=UTC)


cdef inline object _finer(example, value, str nanoseconds):
    return value if getattr(value, nanoseconds, 0) and not getattr(example, nanoseconds, 0) else example
