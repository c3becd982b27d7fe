"""The Fashion-MNIST example, on a few made-up images in the same format."""

import gzip
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "fashion_mnist.py")


def write_idx(path, array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


def test_it_learns_from_a_named_folder(tmp_path, monkeypatch, capsys):
    labels = np.arange(800) % 4
    for part in ("train", "t10k"):
        write_idx(tmp_path / f"{part}-labels-idx1-ubyte.gz", labels)
        images = 255 * np.eye(4)[labels].reshape(-1, 2, 2)
        write_idx(tmp_path / f"{part}-images-idx3-ubyte.gz", images)
    monkeypatch.setattr(sys, "argv", [EXAMPLE, str(tmp_path), "--compare"])
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert "theano_wrapper: 100.00% test accuracy" in capsys.readouterr().out


def test_it_names_a_missing_file(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE, str(tmp_path)])
    with pytest.raises(SystemExit):
        runpy.run_path(EXAMPLE, run_name="__main__")
    assert "train-images-idx3-ubyte.gz is missing" in capsys.readouterr().err
