"""Damaged, foreign, newer and forged files."""

import hashlib
import json
import pickle
import random
import tracemalloc

import h5py
import numpy as np
import pytest

from tests.storage.cases import CASES, contents, machine
from theano_wrapper import load, save
from theano_wrapper.storage import BadFileError, files


def forge(path, edit):
    """Edit a file's description, and sign it again as docs/saving.md says."""
    with h5py.File(path, "r+") as file:
        tree = json.loads(file["description"][()])
        text = edit(tree)
        text = text if isinstance(text, bytes) else json.dumps(tree).encode()
        digest = hashlib.sha256(f"{file.attrs['version']} {len(text)}\n".encode() + text)
        for number in range(file.attrs["n_arrays"]):
            array = file[f"arrays/{number}"][()]
            digest.update(f"{array.dtype.str} {list(array.shape)}\n".encode() + array.tobytes())
        del file["description"]
        file["description"], file.attrs["sha256"] = np.bytes_(text), np.bytes_(digest.hexdigest())


def assert_refused(path, message):
    tracemalloc.start()
    try:
        with pytest.raises(BadFileError, match=message):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


def damaged(content, seed):
    draw, content = random.Random(seed), bytearray(content)
    start = draw.randrange(len(content))
    stop = min(len(content), start + draw.choice([1, 4, 8, 64]))
    match seed % 5:
        case 0:
            del content[start:]
        case 1:
            del content[start:stop]
        case 2:
            content[start:stop] = draw.choice([b"\0", b"\xff"]) * (stop - start)
        case _:
            content[start] ^= 1 << draw.randrange(8)
    return content


@pytest.mark.parametrize("name", ["machine", "sgd_trainer", "tabular_classifier"])
def test_damage_never_gives_another_model(name, saved, path):
    path.write_bytes(saved(name))
    expected, refused = contents(load(path)), 0
    for seed in range(100):
        path.write_bytes(damaged(saved(name), seed))
        try:
            assert contents(load(path)) == expected
        except BadFileError:
            refused += 1
    assert refused > 50


def places(node):
    """List each container in a JSON tree with each of its keys."""
    if not isinstance(node, dict | list):
        return []
    keys = list(node) if isinstance(node, dict) else range(len(node))
    return [place for key in keys for place in [(node, key), *places(node[key])]]


ODD = [None, True, -1, 0, 10**12, 10**400, 1.5, "", "<U99999999", [], {}, [10**9, 10**9]]


def mutate(tree, seed):
    draw, everywhere = random.Random(seed), places(tree)
    (node, key), (other, its_key) = draw.choices(everywhere, k=2)
    if seed % 3 == 0:
        del node[key]
    else:
        node[key] = draw.choice(ODD) if seed % 3 == 1 else json.loads(json.dumps(other[its_key]))


@pytest.mark.parametrize("name", CASES)
def test_forged_descriptions_load_or_are_refused(name, saved, path):
    refused = 0
    for seed in range(12):
        path.write_bytes(saved(name))
        forge(path, lambda tree, seed=seed: mutate(tree, seed))
        try:
            assert type(load(path)) is type(CASES[name][0]())
        except BadFileError:
            refused += 1
    assert refused


def setting(value):
    return lambda tree: tree["MLPClassifier"].update(class_weight=value)


def twister(position):
    state = {"dict": {"key": [1] * 624, "pos": position}}
    return {"Generator": {"bit_generator": "MT19937", "state": state}}


FORGERIES = {
    "names 'os.system'": setting({"os.system": {"command": "true"}}),
    "KeyError..eval": setting({"function": "eval"}),
    "nested more than": setting(json.loads("[" * 40 + "]" * 40)),
    "RecursionError": lambda tree: b"[" * 10**5 + b"]" * 10**5,
    "arrays of text": setting({"array": {"dtype": "<U9999999", "shape": [9], "items": [""] * 9}}),
    "dtype is unknown": setting({"array": {"dtype": "(99999,9999)f8", "shape": [], "items": [0]}}),
    "reshape": setting({"array": {"dtype": "<f8", "shape": [10**9], "items": [0]}}),
    "KeyError.0": setting([{"floats": 0}] * 1000),
    "generator's state": setting(twister(10**6)),
    "unexpected keyword argument 'predict'": lambda tree: tree["MLPClassifier"].update(predict=1),
    "coefs_ and intercepts_": lambda tree: tree["MLPClassifier"].update(n_outputs_=10**9),
    "holds no model": lambda tree: b"[1]",
}


@pytest.mark.parametrize("message", FORGERIES)
def test_forgeries_are_refused_in_little_memory(message, saved, path):
    path.write_bytes(saved("mlp_classifier"))
    forge(path, FORGERIES[message])
    assert_refused(path, message)


def test_a_layer_cannot_declare_more_than_the_file_holds(saved, path):
    def empty(*shape):
        return {"array": {"dtype": "<f8", "shape": shape, "items": []}}

    for message, fields in {
        "do not fit": {"parameters": [empty(10**5, 0), empty(0), empty(0, 10**5), empty(0)]},
        "1024 layers": {"parameters": [empty(0)] * 3000},
        "unknown: ..n_hidden": {"n_hidden": 10**9},
    }.items():
        path.write_bytes(saved("perceptron"))
        forge(path, lambda tree, fields=fields: tree["MultiLayerPerceptron"].update(fields))
        assert_refused(path, message)


def first_array(**options):
    return lambda file: file.create_dataset("arrays/0", dtype="f8", **options)


def link(target):
    return lambda file: file.__setitem__("arrays/0", target)


REPLACEMENTS = {
    "lacks arrays/0": lambda file: None,
    "checksum": first_array(data=np.zeros(3)),
    "past the limit": first_array(shape=(10**6, 10**6), chunks=(10, 10)),
    "far more than a file": first_array(shape=(10**8,)),
    "in other files": first_array(shape=(3,), external=[("other.bin", 0, 24)]),
    "is a link": link(h5py.ExternalLink("other.h5", "/arrays/0")),
    "links are not followed": link(h5py.SoftLink("/arrays/0")),
    "must hold plain": link("text of any length"),
}


@pytest.mark.parametrize("message", REPLACEMENTS)
def test_replaced_arrays_are_refused_in_little_memory(message, saved, path):
    path.write_bytes(saved("machine"))
    with h5py.File(path, "r+") as file:
        del file["arrays/0"]
        REPLACEMENTS[message](file)
    assert_refused(path, message)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("version", files.VERSION + 1, "newer than the version .* Upgrade"),
        ("version", 0, "no valid version"),
        ("n_arrays", 10**12, "arrays, past the limit"),
        ("n_arrays", 1, "checksum"),
        ("format", np.bytes_("other"), "did not write it"),
    ],
)
def test_headers_are_checked(name, value, message, saved, path):
    path.write_bytes(saved("machine"))
    with h5py.File(path, "r+") as file:
        file.attrs[name] = value
    assert_refused(path, message)


def test_foreign_files(path):
    for content in (b"", b"a,b\n1,2\n", pickle.dumps(machine())):
        path.write_bytes(content)
        assert_refused(path, "modèle.h5.*of another kind")
    machine().save(path)
    assert_refused(path, r"bob\.Machine\(path\)")


def test_an_older_file_passes_through_each_upgrade(path, monkeypatch):
    save(machine(), path)
    monkeypatch.setattr(files, "VERSION", files.VERSION + 2)
    for old, step in [(-2, lambda array: array + 1), (-1, lambda array: array * 3)]:
        upgrade = lambda tree, arrays, step=step: (tree, list(map(step, arrays)))  # noqa: E731
        monkeypatch.setitem(files.UPGRADES, files.VERSION + old, upgrade)
    assert load(path).input_subtract.tolist() == [6, 9, 12]
