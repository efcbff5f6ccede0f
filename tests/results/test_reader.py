"""Files that `save` did not write, or that changed since."""

import contextlib
import io
import json
import os
import pickle
import random
import struct
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from golden import recipes

import cslmodel as csl
from cslmodel._results.storage import archive, graph

pytestmark = pytest.mark.filterwarnings("ignore::cslmodel.CslWarning")

GOLDEN = Path(recipes.__file__).parent / "format_1"
#: Set FUZZ_ROUNDS for a longer run.
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "60"))


def members(name):
    with zipfile.ZipFile(GOLDEN / f"{name}.csl") as file:
        return {member: file.read(member) for member in file.namelist()}


def write(path, content, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as file:
        for name, value in content.items():
            file.writestr(name, value)
    return path


def edited(path, change, name="linear"):
    content = members(name)
    document = json.loads(content["solution.json"])
    change(document)
    return write(path, content | {"solution.json": json.dumps(document)})


def refused(path, message):
    """Refused in our words, and without taking memory on the file's say-so."""
    tracemalloc.start()
    try:
        with pytest.raises(csl.DataError, match=message) as caught:
            csl.load(path)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()
    assert path.name in str(caught.value)


def test_foreign_files(path):
    path.write_bytes(pickle.dumps({"model": 1}))
    refused(path, "it is a pickle")
    path.write_text("age,income\n")
    refused(path, "not a zip file")
    with path.open("wb") as file:
        np.savez(file, weights=np.ones(3))
    refused(path, "zip file without solution.json")
    refused(write(path, {"solution.json": '{"x": 1}'}), "another program")
    refused(write(path, {"solution.json": "[" * 100_000}), "not JSON")


def test_a_file_cut_anywhere(path):
    content = (GOLDEN / "network.csl").read_bytes()
    for length in (0, 2, 30, *range(100, len(content), 997), len(content) - 1):
        path.write_bytes(content[:length])
        refused(path, "cut short")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(format=3, nodes=None), "in format 3.*Upgrade cslmodel"),
        (lambda d: d["nodes"][0].update(op="tanh"), "op 'tanh'.*upgrade cslmodel"),
        (lambda d: d["nodes"][0].update(scale=2), "field 'scale'.*upgrade cslmodel"),
        (lambda d: d["nodes"][1].update(args=[1]), "damaged at nodes/1"),
        (lambda d: d["nodes"][1].update(args=[]), "wrong arguments"),
        (lambda d: d["training"].update(status="violated"), "status contradicts"),
        (lambda d: d["training"].update(encoders=[]), "no encoder"),
        (lambda d: d["models"][0].update(outputs=2), "values of 'model' do not fit"),
        (lambda d: d["certificate"].update(verdict="violated"), "damaged at certificate"),
        (lambda d: d["parameters"][0][1]["weights"][0].update(shape=[10**9, 10**9]), "shape is too large"),
    ],
)
def test_newer_and_inconsistent_documents(path, change, message):
    refused(edited(path, change), message)


def npy(header, body=b""):
    text = header.encode() + b"\n"
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text + body


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (npy("{'descr': '<f8', 'fortran_order': False, 'shape': (1000000000,), }"), "has another size"),
        (npy("{'descr': '|O', 'fortran_order': False, 'shape': (1,), }", pickle.dumps([1])), "plain numbers"),
        (npy("{'descr': '<f8', 'fortran_order': False, 'shape': (" + "1" * 5000), "plain numbers"),
        (b"", "plain numbers"),
    ],
    ids=["huge shape", "objects", "long header", "empty"],
)
def test_arrays_that_are_not_what_they_say(path, member, message):
    refused(write(path, members("network") | {"arrays/0.npy": member}), message)


def test_oversized_files(path, monkeypatch):
    refused(
        write(path, members("network") | {"arrays/0.npy": bytes(30_000_000)}, zipfile.ZIP_DEFLATED),
        "compressed",
    )

    content = bytearray(write(io.BytesIO(), members("linear")).getvalue())
    listing = content.index(b"PK\x01\x02")
    for size, message in ((2**31, "too large.*bytes of JSON"), (2**25, "claim more bytes")):
        content[listing + 20 : listing + 28] = size.to_bytes(4, "little") * 2
        path.write_bytes(content)
        refused(path, message)

    listing = 30_000_000
    path.write_bytes(
        b"PK\x03\x04" + bytes(listing) + struct.pack("<4s4H2LH", b"PK\x05\x06", 0, 0, 1, 1, listing, 4, 0)
    )
    refused(path, "too large.*list of members")

    for module, limit, message in (
        (archive, "MAX_FILE_BYTES", "bytes, and the most is 1"),
        (archive, "MAX_ARRAYS", "arrays, and the most is 1"),
        (graph, "MAX_NODES", "nodes, and the most is 1"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(module, limit, 1)
            refused(write(path, members("network")), message)


def test_one_array_cannot_be_named_twice(path):
    def twice(document):
        document["nodes"] += [{"op": "constant", "value": {"member": 0}, "args": []}]

    refused(edited(path, twice, "network"), "used twice")


def test_deep_and_explosive_graphs(path, monkeypatch):
    def chain(op, arity, length):
        def change(document):
            nodes = document["nodes"]
            nodes.append({"op": "column", "distribution": "data", "name": "age", "args": []})
            for _ in range(length):
                nodes.append({"op": op, "args": [len(nodes) - 1] * arity})
            document["problem"]["predict"] = len(nodes) - 1

        return change

    refused(edited(path, chain("exp", 1, 5000)), "nested more than 100 deep")
    # As a tree this has 2**500 leaves.
    solution = csl.load(edited(path, chain("add", 2, 500)))
    assert solution.predict({"age": [1.0]}) == 2.0**500
    solution.report(page := path.with_name("page.html"))
    assert page.stat().st_size < 50_000

    def many_keys(document):
        chain("add", 2, 100)(document)
        last = len(document["nodes"]) - 1
        document["nodes"] += [{"op": "expectation", "conditional": False, "args": [0, last]}] * 100

    monkeypatch.setattr(graph, "MAX_NODES", 1000)
    refused(edited(path, many_keys), "inside the keys")


@pytest.mark.parametrize("name", ["linear", "network"])
def test_changed_bytes_are_refused_or_change_nothing(name, path):
    rng, content = random.Random(name), (GOLDEN / f"{name}.csl").read_bytes()
    starts = [index for index in range(len(content)) if content.startswith((b"PK", b"\x93NUMPY"), index)]
    csl.load(GOLDEN / f"{name}.csl").save(path)
    whole = path.read_bytes()
    for _ in range(ROUNDS):
        changed = bytearray(content)
        for _ in range(rng.randint(1, 3)):
            # Most changes go to the headers, which no checksum covers.
            at = rng.choice(starts) + rng.randrange(46) if rng.random() < 0.8 else rng.randrange(len(content))
            changed[at : at + rng.choice([1, 1, 1, 0, 4])] = rng.choice(
                [rng.randbytes(1), b"\xff", b"\xff" * 4, b""]
            )
        path.write_bytes(changed)
        try:
            solution = csl.load(path)
        except csl.DataError:
            continue
        solution.save(path)
        assert path.read_bytes() == whole


def places(value):
    """Every (container, key) of a document. Long lists of numbers count as a few."""
    keys = value if isinstance(value, dict) else range(len(value))[: 4 if len(value) > 1000 else None]
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


ODD = [
    None,
    True,
    -1,
    0,
    1,
    2,
    7,
    10**9,
    10**400,
    0.5,
    -1e308,
    "",
    "nan",
    "inf",
    "age",
    "<b>",
    [],
    {},
    [[]],
    [0],
    [1, 1],
]


def mutate(document, rng):
    found = list(places(document))
    container, key = rng.choice(found)
    value, kind = container[key], rng.random()
    if kind < 0.1:
        del container[key]
    elif kind < 0.2 and isinstance(container, list):
        container.insert(key, value)
    elif kind < 0.55:
        container[key] = rng.choice(ODD)
    else:  # a value that is right somewhere else gets past the checks of types
        alike = [other[name] for other, name in found if name == key and type(other[name]) is type(value)]
        container[key] = json.loads(json.dumps(rng.choice(alike)))


@pytest.mark.parametrize("name", ["linear", "network", "user_code"])
def test_a_changed_document_is_refused_or_is_a_working_solution(name, path):
    rng, rows, outcomes = random.Random(name), recipes.table(5, 3), []
    for _ in range(ROUNDS):
        try:
            solution = csl.load(edited(path, lambda document: mutate(document, rng), name))
        except csl.DataError:
            outcomes.append("refused")
            continue
        outcomes.append("opened")
        repr(solution)
        solution.save(path)
        solution.report(path)
        with contextlib.suppress(csl.CslError):
            solution.predict(rows)
    assert set(outcomes) == {"refused", "opened"}
