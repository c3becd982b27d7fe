"""Machines in files: bob's layouts, and damage."""

import random
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.bob.oracle import REFERENCE, random_machine
from theano_wrapper import bob, save
from theano_wrapper.hdf5 import BadFileError

USERS_FILES = Path(__file__).parents[3] / "shared" / "bob-files"
users_files = pytest.mark.skipif(not USERS_FILES.is_dir(), reason="bob's users' files are absent")


@pytest.fixture
def path(tmp_path):
    return shutil.copyfile(REFERENCE / "machine_Linear.hdf5", tmp_path / "machine.hdf5")


def write_legacy(path, machine, code):
    arrays = {"input_sub": machine.input_subtract, "input_div": machine.input_divide}
    arrays |= {"nhidden": np.uint8([len(machine.shape) - 2]), "activation": np.uint32([code])}
    for i, (W, b) in enumerate(zip(machine.weights, machine.biases, strict=True)):
        arrays |= {f"weight_{i}": W, f"bias_{i}": b}
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            options = {"maxshape": (None, *array.shape), "chunks": (1, *array.shape)}
            file.create_dataset(name, data=array[None], compression="gzip", **options)


def assert_refused(path, message):
    machine = random_machine()
    with pytest.raises(BadFileError, match=message):
        machine.load(path)
    assert machine == random_machine()


@users_files
@pytest.mark.parametrize(("name", "width"), [("verafinger", 11), ("hmtvein", 51)])
def test_users_machines(name, width, tmp_path):
    path = shutil.copyfile(USERS_FILES / f"vein-{name}.hdf5", tmp_path / "copy.hdf5")
    with bob.HDF5File(path, "a") as file:
        machine, footprint = bob.Machine(file), file["footprint"][()]
        assert machine.shape == (width, 20, 1)
        assert_array_equal(machine.weights[0], file["weight_0"])
        machine.save(file)
        assert_array_equal(file["footprint"], footprint)
    assert bob.Machine(path) == machine


@users_files
def test_users_legacy_machine_and_linear_machine():
    machine = bob.Machine(USERS_FILES / "legacy-mlp-big.hdf5")
    with h5py.File(USERS_FILES / "legacy-network.hdf5") as file:
        assert_allclose(machine(file["pattern"]), file["result"], rtol=0, atol=1e-12)
    assert_refused(USERS_FILES / "not-an-mlp-linear-machine.hdf5", "lacks nhidden, weight_0")


@pytest.mark.parametrize("shape", [(1, 1), (5, 6, 1)])
@pytest.mark.parametrize("code", range(3))
def test_legacy_layout(code, shape, path):
    machine = random_machine(shape)
    kind = (bob.Identity, bob.HyperbolicTangent, bob.Logistic)[code]
    machine.hidden_activation = machine.output_activation = kind()
    write_legacy(path, machine, code)
    assert bob.Machine(config=path) == machine
    write_legacy(path, machine, 3)
    assert_refused(path, "activation number 3")


def test_older_activation_names(path):
    with h5py.File(path, "a") as file:
        del file["hidden_activation/id"]
        file["hidden_activation/id"] = np.array([b"bob.machine.Activation.Logistic"])
    assert bob.Machine(path).hidden_activation == bob.Logistic()


def test_saving_into_a_group_replaces_only_the_machine(path):
    with bob.HDF5File(path, "w") as file:
        file["nets/a/threshold"] = [0.5]
        random_machine((4, 5, 6, 3)).save(file["nets/a"])
        random_machine((2, 1)).save(file["nets/a"])
        assert {"threshold", "weight_1", "bias_2"}.intersection(file["nets/a"]) == {"threshold"}
    with bob.HDF5File(path) as file:
        assert bob.Machine(file["nets/a"]) == random_machine((2, 1))
        with pytest.raises(PermissionError, match="reading only"):
            random_machine().save(file)
    with pytest.raises(ValueError, match="closed"):
        bob.Machine(file)


@pytest.mark.parametrize(
    "name", ["nhidden", "input_div", "weight_1", "output_activation", "hidden_activation/C"]
)
def test_missing_dataset(name, path):
    with h5py.File(path, "a") as file:
        del file[name]
    assert_refused(path, f"lacks {name}")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nhidden", [10**12], "outside 0 to 255"),
        ("nhidden", [1, 1], "one value"),
        ("nhidden", [2], "lacks weight_2"),
        ("weight_1", np.zeros((4, 3)), r"\(4, 3\).*do not fit"),
        ("bias_0", 1.0, "do not fit"),
        ("input_sub", np.zeros(4, complex), "input_sub must hold plain floats"),
        ("hidden_activation/C", [np.nan], "C must be a number"),
        ("hidden_activation/id", np.array([b"relu"]), "'relu' is unknown"),
        ("hidden_activation", [1], "not a group"),
    ],
)
def test_wrong_dataset(name, value, message, path):
    with h5py.File(path, "a") as file:
        del file[name]
        file[name] = value
    assert_refused(path, message)


def test_truncated(path):
    whole = path.read_bytes()
    for size in [*range(0, len(whole), 397), len(whole) - 1]:
        path.write_bytes(whole[:size])
        assert_refused(path, r"machine\.hdf5.*damaged")


def mutate(content, seed):
    """Overwrite a few bytes, mostly where the file has structure and not padding."""
    rng, content = random.Random(seed), bytearray(content)
    used = np.flatnonzero(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        place = min(rng.choice(used) + rng.randrange(4), len(content) - 1)
        content[place] = rng.choice([0, 1, 0x7F, 0xFF, rng.randrange(256)])
    return content


@pytest.mark.parametrize("legacy", [False, True])
def test_mutated_files_load_or_are_refused(legacy, path):
    if legacy:
        write_legacy(path, random_machine(), 1)
    whole, refused = path.read_bytes(), 0
    for seed in range(150):
        path.write_bytes(mutate(whole, seed))
        machine = random_machine((2, 2))
        try:
            machine.load(path)
        except BadFileError:
            refused += 1
            assert machine == random_machine((2, 2))
        else:
            assert machine.shape in [(4, 5, 3), (4, 5)]
    assert 20 < refused < 150


def with_heap_loop(content):
    """Make the first free block of the root group's heap lead to itself."""
    free, data = struct.unpack_from("<QQ", content, content.index(b"HEAP") + 16)
    struct.pack_into("<Q", content, data + free, free)


def with_index_loop(content):
    """Make the first chunk index, which is that of input_sub, its own child."""
    node = content.index(b"TREE\1")
    content[node + 5] = 1
    struct.pack_into("<Q", content, node + 56, node)


UNDER_A_CAP = """
import mmap, resource, sys
import h5py
from theano_wrapper import hdf5
with open("/proc/self/statm") as sizes:
    cap = int(sizes.read().split()[0]) * mmap.PAGESIZE + 2**27
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for path in sys.argv[1:]:
    for source in (path, h5py.File(path)):
        try:
            with hdf5.reading(source, "a test") as file:
                file.array("input_sub")
        except hdf5.BadFileError as error:
            print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is read from /proc")
def test_loops_and_huge_arrays_are_refused_under_a_memory_cap(tmp_path):
    paths = [tmp_path / name for name in ("heap", "index", "huge")]
    for path, damage in zip(paths, (with_heap_loop, with_index_loop), strict=False):
        write_legacy(path, random_machine(), 1)
        damage(content := bytearray(path.read_bytes()))
        path.write_bytes(content)
    with h5py.File(paths[2], "w") as file:
        file.create_dataset("input_sub", (10**8,), "f8")
    command = [sys.executable, "-c", UNDER_A_CAP, *paths]
    lines = subprocess.check_output(command, text=True, timeout=60).splitlines()
    expected = np.repeat(["has a loop", "does not hold", "far more"], 2)
    assert all(cause in line for cause, line in zip(expected, lines, strict=True)), lines


def test_a_new_open_file_is_read_before_any_flush(tmp_path):
    with bob.HDF5File(tmp_path / "new.hdf5", "w") as file:
        assert_refused(file, "lacks nhidden")
        random_machine().save(file)
        assert bob.Machine(file) == random_machine()


def test_equal_constants_that_we_wrote_load_without_a_warning(path):
    machine = random_machine()
    machine.hidden_activation = bob.MultipliedHyperbolicTangent(2, 2)
    machine.save(path)
    assert bob.Machine(path) == machine


def test_a_model_file_points_to_load(path):
    save(random_machine(), path)
    assert_refused(path, r"theano_wrapper\.load")
