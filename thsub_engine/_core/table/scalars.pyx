"""Reads single values, from Python objects or tagged words, and turns words back into plain Python values."""

import numbers
from datetime import date, datetime, timedelta, timezone
from functools import lru_cache

import numpy as np

from thsub_engine._core.table.objects import with_nanoseconds

from cpython.datetime cimport (
    PyDateTime_DATE_GET_HOUR,
    PyDateTime_DATE_GET_MICROSECOND,
    PyDateTime_DATE_GET_MINUTE,
    PyDateTime_DATE_GET_SECOND,
    PyDateTime_GET_DAY,
    PyDateTime_GET_MONTH,
    PyDateTime_GET_YEAR,
    datetime_tzinfo,
    import_datetime,
    timedelta_days,
    timedelta_microseconds,
    timedelta_new,
    timedelta_seconds,
)
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.float cimport DBL_MAX
from libc.stdint cimport int64_t, uint8_t

from thsub_engine._core.table.iso8601 cimport IsoTime, days_since_1970, parse_iso

import_datetime()

cdef int64_t MICROSECONDS_A_DAY = 86_400_000_000
cdef int64_t FIRST_DAY = -719_161, LAST_DAY = 2_932_895  # since 1970; one day inside the years that `datetime` holds
cdef dict UNIT_NANOSECONDS = {
    "W": 604_800 * 10**9, "D": 86_400 * 10**9, "h": 3600 * 10**9, "m": 60 * 10**9,
    "s": 10**9, "ms": 10**6, "us": 1000, "ns": 1,
}
cdef object UTC = timezone.utc
cdef object EPOCH = datetime(1970, 1, 1)
cdef object ZONED_EPOCH = EPOCH.replace(tzinfo=UTC)
cdef object WIDEST = 2**126  # an integer of this size is HUGE
cdef frozenset MISSING_TYPES = frozenset({"NoneType", "NAType", "NaTType", "MaskedConstant"})

# Masks of families, for Python code.
NUMBERS = 1 << REAL | 1 << INTEGER | 1 << HUGE | FLOAT32_BIT | FLOAT16_BIT
INSTANTS = 1 << INSTANT
ZONED_INSTANTS = 1 << ZONED
DURATIONS = 1 << DURATION
TEXTS = 1 << TEXT
OTHERS = 1 << OTHER
UNHASHABLES = 1 << UNHASHABLE
FLOAT32S, FLOAT16S, TUPLES = FLOAT32_BIT, FLOAT16_BIT, TUPLE_BIT
BEGAN_WITH_NUMBER, BEGAN_WITH_TEXT = BEGAN_WITH_NUMBER_BIT, BEGAN_WITH_TEXT_BIT

cdef list descriptions = [(np.dtype(object), None, None)] * 2  # by tag: dtype, zone name, tzinfo
cdef dict tags = {}
cdef object last_type = None  # the last that `_method_for` was asked about; sparing the call gains 30% on Timestamps
cdef ReadingMethod last_method
kinds[NONE_TAG] = Kind(MISSING, 0)
kinds[OBJECT_TAG] = Kind(OTHER, 0)


cdef object _tzinfo(str zone):
    from zoneinfo import ZoneInfo

    try:
        return UTC if zone == "UTC" else ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        return None


cdef int tag_for(dtype, zone) except -1:
    """Return the tag for words of this native dtype, or OBJECT_TAG if a word cannot stand for its values."""
    cdef Kind kind = Kind(REAL if dtype.kind == "f" else INTEGER, 0)
    known = tags.get((dtype, zone))
    if known is not None:
        return known
    if dtype.kind not in "fiubMm" or dtype.itemsize > 8 or len(descriptions) == NO_TAG:
        return OBJECT_TAG
    tzinfo = None if zone is None else _tzinfo(zone)
    if zone is not None and (tzinfo is None or dtype.kind != "M"):
        return OBJECT_TAG
    if dtype.kind in "Mm":
        unit, count = np.datetime_data(dtype)
        if unit not in UNIT_NANOSECONDS or count != 1:
            return OBJECT_TAG
        kind = Kind(DURATION if dtype.kind == "m" else INSTANT if zone is None else ZONED, UNIT_NANOSECONDS[unit])
    cdef int tag = len(descriptions)
    kinds[tag] = kind
    descriptions.append((dtype, zone, tzinfo))
    tags[dtype, zone] = tag
    return tag


cdef str fixed
# The first six are the fixed tags. The rest come now so that zones, which can use up all tags, cannot crowd them out.
for fixed in "f8 i8 ? M8[us] f4 f2 i4 i2 i1 u8 u4 u2 u1".split() + [
    f"{letter}8[{unit}]" for letter in "Mm" for unit in UNIT_NANOSECONDS
]:
    tag_for(np.dtype(fixed), None)


cdef object dtype_of(uint8_t tag):
    return descriptions[tag][0]


cdef object zone_of(uint8_t tag):
    return descriptions[tag][1]


cdef object box(uint8_t tag, int64_t word):
    """Return the Python value that a tagged word stands for."""
    if kinds[tag].family == REAL:
        return as_real(word)
    if tag == BOOL_TAG:
        return word != 0
    if kinds[tag].family == INTEGER:
        return word
    if tag == NONE_TAG or word == NOT_A_TIME:
        return None
    return _box_time(tag, word)


cdef object _box_time(uint8_t tag, int64_t word):
    cdef wide nanoseconds = <wide>word * kinds[tag].nanoseconds
    cdef wide microseconds = floor_divide(nanoseconds, 1000)
    cdef wide days = floor_divide(microseconds, MICROSECONDS_A_DAY)
    cdef int64_t rest = microseconds - days * MICROSECONDS_A_DAY
    cdef int margin = kinds[tag].family != ZONED  # a zone can move a time by up to a day
    dtype, _, tzinfo = descriptions[tag]
    cdef int beyond = nanoseconds - microseconds * 1000
    if (beyond and tzinfo is None) or not FIRST_DAY - margin <= days <= LAST_DAY + margin:
        return np.int64(word).view(dtype)  # the standard library has no type for it
    span = timedelta_new(days, rest // 1_000_000, rest % 1_000_000)
    if kinds[tag].family == DURATION:
        return span
    if tzinfo is not None:
        moment = (ZONED_EPOCH + span).astimezone(tzinfo)
        return with_nanoseconds(moment, beyond) if beyond else moment
    return (EPOCH + span).date() if kinds[tag].nanoseconds >= 1000 * MICROSECONDS_A_DAY else EPOCH + span


cdef int64_t _epoch_day(day) noexcept:
    return days_since_1970(PyDateTime_GET_YEAR(day), PyDateTime_GET_MONTH(day), PyDateTime_GET_DAY(day))


cdef int64_t wall_microseconds(moment) noexcept:
    """Count the microseconds from 1970 to a `datetime`, ignoring its zone."""
    cdef int64_t hours = _epoch_day(moment) * 24 + PyDateTime_DATE_GET_HOUR(moment)
    cdef int64_t seconds = (hours * 60 + PyDateTime_DATE_GET_MINUTE(moment)) * 60 + PyDateTime_DATE_GET_SECOND(moment)
    return seconds * 1_000_000 + PyDateTime_DATE_GET_MICROSECOND(moment)


cdef wide _timedelta_nanoseconds(span) noexcept:
    cdef wide seconds = <int64_t>timedelta_days(span) * 86_400 + timedelta_seconds(span)
    return (seconds * 1_000_000 + timedelta_microseconds(span)) * 1000


cdef int _read_datetime(moment, Reading* reading) except -1:
    reading.family = INSTANT
    reading.whole = <wide>wall_microseconds(moment) * 1000
    if type(moment) is not datetime:
        reading.whole += <int>getattr(moment, "nanosecond", 0)
    offset = moment.utcoffset()
    if offset is not None:
        reading.family = ZONED
        reading.whole -= _timedelta_nanoseconds(offset)
    return 0


cdef int _read_numpy_time(value, Reading* reading) except -1:
    unit, count = np.datetime_data(value.dtype)
    if np.isnat(value):
        reading.family = MISSING
    elif unit in "YM" and value.dtype.kind == "M":
        _read_numpy_time(value.astype("datetime64[D]"), reading)
    elif unit in UNIT_NANOSECONDS:
        reading.family = INSTANT if value.dtype.kind == "M" else DURATION
        reading.whole = int(value.view("int64")) * count * UNIT_NANOSECONDS[unit]
    else:
        reading.family = OTHER
    return 0


cdef int _read_integer(value, Reading* reading) except -1:
    if -WIDEST < value < WIDEST:
        reading.family, reading.whole = INTEGER, value
        return 0
    reading.family, reading.real = HUGE, min(max(value, -DBL_MAX), DBL_MAX)
    nearest = int(reading.real)
    reading.whole = (value > nearest) - (value < nearest)
    return 0


cdef int _read_number(value, Reading* reading) except -1:
    """Read a Decimal, a Fraction or a float of another width. Whole ones stay exact."""
    reading.family = REAL
    try:
        reading.real = float(value)
    except (TypeError, ValueError, OverflowError):
        reading.family = OTHER
        return 0
    if reading.real != reading.real:
        reading.family = MISSING
    elif 2.0**53 <= abs(reading.real) <= DBL_MAX and int(value) == value:
        _read_integer(int(value), reading)
    return 0


cdef int read_object(value, Reading* reading) except -1:
    """Find an object's family and exact value."""
    global last_method, last_type
    if isinstance(value, str):
        reading.family = TEXT
    elif type(value) is datetime:
        _read_datetime(value, reading)
    elif isinstance(value, float):
        reading.real = value
        reading.family = REAL if reading.real == reading.real else MISSING
    elif isinstance(value, int):
        _read_integer(value, reading)
    else:
        if type(value) is not last_type:
            last_method, last_type = _method_for(type(value)), type(value)
        _read_other(value, last_method, reading)
    return 0


cdef enum ReadingMethod:
    AS_MISSING
    AS_TIMESTAMP
    AS_DATETIME
    AS_DATE
    AS_TIMEDELTA
    AS_PANDAS_TIMEDELTA
    AS_NUMPY_TIME
    AS_INTEGER
    AS_NUMBER
    AS_OBJECT


@lru_cache(256)
def _method_for(kind):
    """Choose how to read a type. It is cached, since a test against an abstract class is slower than all the rest."""
    if kind.__name__ in MISSING_TYPES:
        return AS_MISSING
    if kind.__name__ == "Timestamp" and kind.__module__.startswith("pandas") and issubclass(kind, datetime):
        return AS_TIMESTAMP
    if issubclass(kind, timedelta) and hasattr(kind, "to_timedelta64"):
        return AS_PANDAS_TIMEDELTA
    for bases, method in [
        (datetime, AS_DATETIME),
        (date, AS_DATE),
        (timedelta, AS_TIMEDELTA),
        ((np.datetime64, np.timedelta64), AS_NUMPY_TIME),
        ((numbers.Integral, np.bool_), AS_INTEGER),
        ((complex, np.complexfloating), AS_OBJECT),
        (numbers.Number, AS_NUMBER),
    ]:
        if issubclass(kind, bases):
            return method
    return AS_OBJECT


cdef int _read_other(value, ReadingMethod method, Reading* reading) except -1:
    if method == AS_MISSING:
        reading.family = MISSING
    elif method == AS_TIMESTAMP and 1678 < PyDateTime_GET_YEAR(value) < 2262:  # the years of 64-bit nanoseconds
        # A push of zoned timestamps is 5 times as fast this way as through their `utcoffset`.
        reading.family, reading.whole = INSTANT if datetime_tzinfo(value) is None else ZONED, <int64_t>value.value
    elif method == AS_TIMESTAMP or method == AS_DATETIME:
        _read_datetime(value, reading)
    elif method == AS_DATE:
        reading.family, reading.whole = INSTANT, <wide>_epoch_day(value) * MICROSECONDS_A_DAY * 1000
    elif method == AS_TIMEDELTA:
        reading.family, reading.whole = DURATION, _timedelta_nanoseconds(value)
    elif method == AS_PANDAS_TIMEDELTA:  # pandas 2 leaves the fields of the base class at 0 for some units
        _read_numpy_time(value.to_timedelta64(), reading)
    elif method == AS_NUMPY_TIME:
        _read_numpy_time(value, reading)
    elif method == AS_INTEGER:
        _read_integer(int(value), reading)
    elif method == AS_NUMBER:
        _read_number(value, reading)
    else:
        reading.family = OTHER if _is_hashable(value) else UNHASHABLE
    return 0


cdef bint _is_hashable(value) except -1:
    if type(value) is list or type(value) is dict:
        return False
    try:
        hash(value)
    except (TypeError, ValueError):
        return False
    return True


cdef int read_iso_text(text, Reading* reading) except -1:
    """Read ISO 8601 text as a date-time. Any other text stays TEXT."""
    cdef IsoTime time
    cdef Py_ssize_t size = 0
    cdef const char* start = PyUnicode_AsUTF8AndSize(text, &size) if text.isascii() else NULL
    reading.family = TEXT
    if start != NULL and parse_iso(start, start + size, &time):
        reading.family = ZONED if time.zoned else INSTANT
        reading.whole = <wide>time.seconds * 1_000_000_000 + time.nanoseconds
    return 0


def measure(value, bint iso_text=False):
    """Return the value's family as a one-bit mask (0 if it is missing), and its exact size if it has one.

    Times are in nanoseconds. With `iso_text`, ISO 8601 text counts as a date-time.
    """
    cdef Reading reading
    read_object(value, &reading)
    if iso_text and reading.family == TEXT:
        read_iso_text(value, &reading)
    if reading.family == MISSING:
        return 0, None
    if reading.family == REAL:
        return 1 << REAL, reading.real
    if reading.family == HUGE:
        return 1 << HUGE, int(value)
    if reading.family >= TEXT:
        return 1 << reading.family, None
    return 1 << reading.family, reading.whole
