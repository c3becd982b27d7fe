"""Guarded reading and atomic writing."""

import errno
import os
import signal
import stat
import subprocess
import sys
import zlib

import h5py
import numpy as np
import pytest

from theano_wrapper import hdf5


@pytest.fixture
def path(tmp_path):
    with hdf5.writing(tmp_path / "file.h5") as file:
        file["x"] = [1.0]
    return tmp_path / "file.h5"


def read(path, name="x"):
    with hdf5.reading(path, "a test") as file:
        return file.array(name)


def write(path, value):
    with hdf5.writing(path) as file:
        file["x"] = [value]


def virtual(file):
    layout = h5py.VirtualLayout((1,), "f8")
    layout[:] = h5py.VirtualSource(file["x"])
    file.create_virtual_dataset("y", layout)


def one_chunk(content, shape, chunks):
    def make(file):
        options = {"chunks": chunks, "maxshape": (None,), "compression": "gzip"}
        dataset = file.create_dataset("y", shape, "f8", **options)
        dataset.id.write_direct_chunk((0,), zlib.compress(content))

    return make


def put(value):
    return lambda file: file.__setitem__("y", value)


def declare(*args, **options):
    return lambda file: file.create_dataset("y", *args, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (put(h5py.SoftLink("/x")), "link"),
        (put(h5py.ExternalLink("other.h5", "/x")), "link"),
        (virtual, "other files"),
        (declare((1,), "f8", external=[("other.bin", 0, 8)]), "other files"),
        (put("text"), "must hold plain floats"),
        (put(np.zeros(1, "f8,i4")), "must hold plain floats"),
        (put(h5py.Empty("f8")), "must hold plain floats"),
        (put(np.dtype("f8")), "not a dataset"),
        (declare((10**6, 10**6), "f8"), "past the limit"),
        (declare((10**8,), "f8", chunks=(10**4,)), "far more"),
        (declare((1000,), "f8"), "does not hold"),
        (declare((10**6,), "f8", chunks=(1,)), "does not hold"),
        (declare(data=np.ones(100), compression="lzf"), "other than gzip"),
        (one_chunk(bytes(8), (1,), (10**8,)), "far more"),
        (one_chunk(bytes(8), (10**6,), (10**6,)), "wrong size"),
        (one_chunk(bytes(10**6), (1,), (1,)), "wrong size"),
    ],
)
def test_refused_datasets(make, message, path):
    with h5py.File(path, "a") as file:
        make(file)
    with pytest.raises(hdf5.BadFileError, match=message):
        read(path, "y")
    assert read(path).tolist() == [1]


def test_limit_covers_the_whole_reading(path):
    with hdf5.writing(path) as file:
        options = {"compression": "gzip", "shuffle": True, "fletcher32": True}
        file.create_dataset("x", data=np.zeros(10**6), **options)
    assert read(path).shape == (10**6,)
    with pytest.raises(hdf5.BadFileError, match="far more"), hdf5.reading(path, "a test") as file:
        for _ in range(10):
            assert not file.array("x").any()


def test_items_attributes_and_paths(path):
    with hdf5.writing(path) as file:
        file["g/name"], file["g/flag"] = np.bytes_("né".encode()), True
        file["g/big"] = np.array([2], ">i2")
        file["alias"] = h5py.SoftLink("/g")
        file.attrs["version"], file.attrs["loose"] = [3], "variable length"
    with hdf5.reading(path, "a test") as file:
        group = file.group("g")
        assert (group.item("name", "S"), group.item("flag", "b"), group.item("big")) == ("né", 1, 2)
        assert file.attribute("version") == 3 and file.attribute("absent") is None
        assert "alias/name" not in file and "" not in file
        with pytest.raises(ValueError, match="fixed-size text"):
            file.attribute("loose", "S")


def test_paths_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for action in (read, lambda path: write(path, 2)):
        with pytest.raises(FileNotFoundError, match=r"absent/a\.h5"):
            action(tmp_path / "absent" / "a.h5")
        for spelling in ("absent/", "absent/../a.h5"):
            with pytest.raises(FileNotFoundError, match="absent"):
                action(f"{tmp_path}/{spelling}")
        with pytest.raises(IsADirectoryError):
            action(tmp_path)
        with pytest.raises(OSError, match="not a regular file"):
            action(tmp_path / "pipe")
    assert os.listdir(tmp_path) == ["pipe"]


def test_failures_leave_the_old_file(path, monkeypatch):
    with pytest.raises(KeyboardInterrupt), hdf5.writing(path) as file:
        file["x"] = [2.0]
        raise KeyboardInterrupt

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*file\.h5"):
        write(path, 2)
    assert read(path).tolist() == [1] and os.listdir(path.parent) == [path.name]


def test_a_kill_leaves_the_old_file(path):
    program = """
import os, signal, sys
from theano_wrapper import hdf5
os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
with hdf5.writing(sys.argv[1]) as file:
    file["x"] = [2.0]
"""
    assert subprocess.call([sys.executable, "-c", program, path]) == -signal.SIGKILL
    assert read(path).tolist() == [1]


def test_permissions_and_links_are_kept(path):
    (path.parent / "plain").touch()
    assert path.stat().st_mode == (path.parent / "plain").stat().st_mode
    link = path.with_name("n" * 255)
    link.symlink_to(path.name)
    path.chmod(0o640)
    write(link, 2)
    assert link.is_symlink() and read(path).tolist() == [2]
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
