"""Files that are damaged and then given a right checksum load or are refused: never a crash, hang or other error."""

import copy
import json
import os
import random
from contextlib import suppress

import numpy as np
import pytest

from tests.checkpoint.stories import META, STORIES
from thsub_engine import Changes, CheckpointError, Engine, ThsubError
from thsub_engine.checkpoint import container, objects

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "250"))
ODD_VALUES = [
    *(None, True, -1, 0, 1, 2, 8, 255, 2**31, 2**62, -(2**63), 2**64, 2**127, 10**40, 0.5, float("nan"), [], {}, [[]]),
    *("", "x", "_seq", "id", "object", "null", "bool", "u8", "tuple", "set", "int", "datetime64[s/0]", "../x", "UTC"),
]


def parsed(path):
    whole = path.read_bytes()
    end = container.HEADER.size + container.HEADER.unpack_from(whole)[3]
    return json.loads(whole[container.HEADER.size : end]), whole[end : -container.CHECKSUM.size]


def sealed(manifest, data):
    blocks = container.BlockWriter()
    blocks.raw(bytes(data))
    return b"".join(container.pack(manifest, blocks))


def places_in(form):
    for key in form if isinstance(form, dict) else range(len(form)) if isinstance(form, list) else ():
        yield form, key
        yield from places_in(form[key])


def damage(manifest, data, dice):
    if dice.random() < 0.4:
        for _ in range(dice.choice([1, 1, 3])):
            data[dice.randrange(len(data))] = dice.choice([0, 1, 2, 3, 127, 128, 255, dice.randrange(256)])
        return
    places = list(places_in(manifest))
    (holder, key), (other, other_key) = dice.sample(places, 2)
    if dice.random() < 0.15:
        del holder[key]
    else:
        nearby = holder[key] + dice.choice([-8, -1, 1, 8]) if type(holder[key]) is int else other[other_key]
        holder[key] = copy.deepcopy(dice.choice([nearby, dice.choice(ODD_VALUES)]))


@pytest.mark.filterwarnings("ignore::thsub_engine.QueryWarning")
@pytest.mark.parametrize("story", STORIES)
@pytest.mark.parametrize("undelivered", [False, True])
def test_damage_under_a_right_checksum(tmp_path, story, undelivered):
    before, after = STORIES[story]
    engine = before()
    engine._pipeline.overdue = Changes.of(after(before())) if undelivered else None
    engine.save(tmp_path / "whole", META)
    loaded = 0
    for seed in range(ROUNDS):
        manifest, data = parsed(tmp_path / "whole")
        damage(manifest, data := bytearray(data), random.Random(seed))
        path = tmp_path / str(seed)
        path.write_bytes(sealed(manifest, data))
        with suppress(CheckpointError):
            engine = Engine.load(path)
            loaded += 1
            engine._check()
            list(engine.rows())
            with suppress(ThsubError):
                after(engine)
            engine._check()
        path.unlink()
    assert 0 < loaded < ROUNDS


@pytest.mark.parametrize(("part", "name", "value"), [("columns", "price", []), ("clock", "closed", "text")])
def test_facts_of_the_wrong_shape_are_refused(tmp_path, part, name, value):
    STORIES["timed"][0]().save(tmp_path / "state")
    manifest, data = parsed(tmp_path / "state")
    manifest["facts"][part][name] = value
    (tmp_path / "state").write_bytes(sealed(manifest, data))
    with pytest.raises(CheckpointError, match="damaged"):
        Engine.load(tmp_path / "state")


def crafted(tmp_path, make_layers):
    """A file of an empty engine, whose extras are these layers."""
    Engine().save(tmp_path / "state")
    manifest, data = parsed(tmp_path / "state")
    blocks = container.BlockWriter()
    blocks.raw(data)
    manifest["extras"] = make_layers(blocks)
    (tmp_path / "state").write_bytes(b"".join(container.pack(manifest, blocks)))
    return tmp_path / "state"


def layer(blocks, kind, lengths, codes):
    return {"groups": [{"kind": kind, "lengths": blocks.counts(np.array(lengths))}], "codes": blocks.counts(codes)}


def set_of_doubled_tuples(blocks):
    doubling = [layer(blocks, "tuple", [2], np.zeros(2, int)) for _ in range(70)]
    return [layer(blocks, "set", [2], np.zeros(1, int)), *doubling, layer(blocks, "tuple", [0], np.zeros(2, int))]


def many_copies_of_one_part(blocks):
    copies = layer(blocks, "bytearray", [1] * 1000, np.zeros(1, int))
    return [copies, *objects.encode([bytes(1000)] * 1000, blocks, str)]


def one_block_read_many_times(blocks):
    return objects.encode(["x" * 10_000], blocks, str) * 50


@pytest.mark.parametrize(
    ("make_layers", "reason"),
    [
        (set_of_doubled_tuples, "a tuple is too large"),
        (many_copies_of_one_part, "copied into many"),
        (one_block_read_many_times, "blocks overlap"),
        (lambda blocks: [layer(blocks, "list", [2**60], np.zeros(1, int))], "lengths do not add up"),
        (lambda blocks: [{"groups": [{"kind": "int", "data": ["i8", 0, 2**50]}], "codes": None}], "smaller than"),
    ],
)
def test_a_small_file_cannot_ask_for_much(tmp_path, make_layers, reason):
    with pytest.raises(CheckpointError, match=reason):
        Engine.load(crafted(tmp_path, make_layers))
