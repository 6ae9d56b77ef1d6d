"""Encodes a list of Python objects as blocks, and decodes it.

The list is the first layer, and the parts of one layer's objects make up the next. A layer holds each distinct object
once, grouped by kind, so shared payloads stay shared and text is read in bulk.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice, pairwise
from typing import Any, Final, TypeAlias

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.errors import CheckpointError, short_repr
from thsub_engine.checkpoint.codecs import CODECS, kind_name
from thsub_engine.checkpoint.container import BlockReader, BlockWriter, Form

MAX_DEPTH: Final = 100
MAX_TUPLE_ITEMS: Final = 10**8
MAX_SHARED_PART: Final = 64  # the longest part that several objects may each copy
LEAF_TYPES: Final = {"int": "i8", "float": "f8"}

Positions: TypeAlias = NDArray[np.intp]
GroupShape: TypeAlias = tuple[str, int, NDArray[Any] | None]  # a kind, its number of objects, each one's parts


def encode(values: Sequence[Any], blocks: BlockWriter, locate: Callable[[int], str]) -> list[Form]:
    """Write the values, and return the layers. `locate` names the place of the value at a position, for errors."""
    layers: list[Form] = []
    written = []
    origins = np.arange(len(values))
    while len(values):
        layer = _LayerWriter(values, origins, locate, is_first=not layers)
        if len(layers) == MAX_DEPTH:
            raise layer.refusal(0, f"contains itself, or is nested over {MAX_DEPTH} deep")
        layers.append(layer.write(blocks))
        written.append(layer)
        values, origins = layer.parts, np.concatenate([origins[:0], *layer.part_origins])
    tuples = _TupleSizes()
    for layer in reversed(written):
        if (position := tuples.first_too_large(layer.codes, layer.groups)) is not None:
            raise layer.refusal(position, f"is a tuple of over {MAX_TUPLE_ITEMS:,} items in all")
    return layers


def decode(layers: list[Form], blocks: BlockReader) -> list[Any]:
    if len(layers) > MAX_DEPTH:
        raise ValueError("objects are nested too deeply")
    values: list[Any] = []
    tuples = _TupleSizes()
    for layer in reversed(layers):
        distinct: list[Any] = []
        groups, parts = [], iter(values)
        if len({form["kind"] for form in layer["groups"]}) < len(layer["groups"]):
            raise ValueError("a kind is listed twice")
        for form in layer["groups"]:
            members, lengths = _read_group(form, parts, blocks)
            distinct += members
            groups.append((form["kind"], len(members), lengths))
        codes = layer["codes"] and blocks.counts(layer["codes"])
        values = distinct if codes is None else np.fromiter(distinct, object, len(distinct)).take(codes).tolist()
        if tuples.first_too_large(codes, groups) is not None:
            raise ValueError("a tuple is too large")
    return values


class _TupleSizes:
    """Counts the items in each tuple, nested ones included, from the last layer up.

    Hashing a tuple visits them all, so without a limit a few tuples that share their parts could take for ever.
    """

    def __init__(self) -> None:
        self._below: NDArray[Any] | None = None  # the sizes in the layer below; None if all are 1

    def first_too_large(self, codes: NDArray[Any] | None, groups: list[GroupShape]) -> int | None:
        """Take the next layer up, and return the position of its first tuple that is over the limit."""
        if all(kind != "tuple" for kind, _, _ in groups):  # loads a small checkpoint 1.3x faster
            self._below = None
            return None
        totals = None if self._below is None else np.append(0, self._below.cumsum())
        sizes, start = [], 0
        for kind, members, lengths in groups:
            ends = start + np.concatenate([[0], [] if lengths is None else lengths.cumsum()]).astype(np.intp)
            sizes.append(1 + np.diff(ends if totals is None else totals[ends]) if kind == "tuple" else np.ones(members))
            start = ends[-1]
        self._below = np.concatenate(sizes)[slice(None) if codes is None else codes]
        return next(iter(np.flatnonzero(self._below > MAX_TUPLE_ITEMS).tolist()), None)


class _LayerWriter:
    """Writes one layer, and collects the `parts` for the next. `origins` are the first-layer positions of `values`."""

    def __init__(self, values: Sequence[Any], origins: Positions, locate: Callable[[int], str], is_first: bool) -> None:
        self._is_first = is_first
        self._values, self._origins, self._locate = values, origins, locate
        self.codes: Positions | None = None
        self.groups: list[GroupShape] = []
        self.parts: list[Any] = []
        self.part_origins: list[Positions] = []

    def refusal(self, position: int, reason: object) -> CheckpointError:
        found = f"{self._locate(self._origins[position])} holds {short_repr(self._values[position])}"
        advice = "use text, numbers, bytes, date-times, or plain lists and dicts of those"
        return CheckpointError(f"{found}, which {reason} and cannot be stored; {advice}")

    def write(self, blocks: BlockWriter) -> Form:
        all_text = set(map(type, self._values)) == {str}  # then encoding is 1.3x faster
        firsts = self._first_positions(self._values if all_text and self._is_first else map(id, self._values))
        distinct = np.flatnonzero(firsts == np.arange(len(firsts)))
        by_kind = {"str": distinct.tolist()} if all_text else self._by_kind(distinct.tolist())
        forms = [self._write_group(kind, positions, blocks) for kind, positions in by_kind.items()]
        if len(distinct) == len(firsts) and len(forms) == 1:  # decodes 1.5x faster without codes
            return {"groups": forms, "codes": None}
        numbers = np.empty_like(firsts)
        numbers[np.concatenate(list(by_kind.values()))] = np.arange(len(distinct))
        self.codes = numbers[firsts]
        return {"groups": forms, "codes": blocks.counts(self.codes)}

    def _first_positions(self, identities: Iterable[Any]) -> Positions:
        """For each value, the position at which its identity first occurs."""
        seen: dict[Any, int] = {}
        return np.fromiter(map(seen.setdefault, identities, count()), np.intp, len(self._values))

    def _by_kind(self, positions: list[int]) -> dict[str, list[int]]:
        by_kind = defaultdict(list)
        for position in positions:
            try:
                by_kind[kind_name(self._values[position])].append(position)
            except ValueError as error:
                raise self.refusal(position, error) from None
        return by_kind

    def _write_group(self, kind: str, positions: list[int], blocks: BlockWriter) -> Form:
        if kind not in CODECS:
            self.groups.append((kind, len(positions), None))
            return {"kind": kind, **_write_leaves(kind, [self._values[position] for position in positions], blocks)}
        ends = [len(self.parts)]
        for position in positions:
            try:
                self.parts += CODECS[kind].split(self._values[position])
            except ValueError as error:
                raise self.refusal(position, error) from None
            ends.append(len(self.parts))
        lengths = np.diff(ends)
        self.groups.append((kind, len(positions), lengths))
        self.part_origins.append(self._origins[positions].repeat(lengths))
        return {"kind": kind, "lengths": blocks.counts(lengths)}


def _write_leaves(kind: str, members: list[Any], blocks: BlockWriter) -> Form:
    if kind in LEAF_TYPES:
        return {"data": blocks.array(np.array(members, LEAF_TYPES[kind]))}
    if kind == "str" and (text := "\0".join(members)).count("\0") == len(members) - 1:  # decodes 3x faster
        return {"data": blocks.raw(text.encode("utf-8", "surrogatepass")), "lengths": None}
    data = "".join(members).encode("utf-8", "surrogatepass") if kind == "str" else b"".join(members)
    return {"data": blocks.raw(data), "lengths": blocks.counts(np.fromiter(map(len, members), np.intp))}


def _read_group(form: Form, parts: Iterator[Any], blocks: BlockReader) -> tuple[list[Any], NDArray[Any] | None]:
    """Return a group's objects, and how many of `parts` each took."""
    if form["kind"] not in CODECS:
        return _read_leaves(form, blocks), None
    arity, _, join, copies = CODECS[form["kind"]]
    lengths = blocks.counts(form["lengths"])
    own = list(islice(parts, int(lengths.sum())))
    if not arity:
        return list(map(join, _split_by(own, lengths))), lengths
    if len(own) != arity * len(lengths) or (lengths != arity).any():
        raise ValueError("an object has the wrong number of parts")
    sized = (part for part in own if type(part) in (str, bytes, list, tuple)) if copies else ()
    long = [id(part) for part in sized if len(part) > MAX_SHARED_PART]
    if len(set(long)) < len(long):
        raise ValueError("one long part is copied into many objects")
    return list(map(join, *[iter(own)] * arity)), lengths


def _read_leaves(form: Form, blocks: BlockReader) -> list[Any]:
    if form["kind"] not in ("str", "bytes"):
        return list(blocks.array(form["data"], LEAF_TYPES[form["kind"]]).tolist())
    data = blocks.raw(form["data"])
    if form["kind"] == "bytes":
        return _split_by(bytes(data), blocks.counts(form["lengths"]))
    text = str(data, "utf-8", "surrogatepass")
    return text.split("\0") if form["lengths"] is None else _split_by(text, blocks.counts(form["lengths"]))


def _split_by(whole: Sequence[Any], lengths: NDArray[Any]) -> list[Any]:
    if lengths.sum() != len(whole) or int(lengths.max(initial=0)) > len(whole):
        raise ValueError("lengths do not add up")
    return [whole[start:end] for start, end in pairwise([0, *lengths.cumsum().tolist()])]
