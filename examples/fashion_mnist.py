"""Classify Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research; MIT licence).

Install Debian's dataset-fashion-mnist, or name a folder that holds the four ``*-ubyte.gz`` files:

    python examples/fashion_mnist.py [FOLDER] [--compare]
"""

import argparse
import gzip
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning

from theano_wrapper import MLPClassifier


def read_idx(path):
    """Return the bytes of a gzipped IDX file, whose header gives the length of each axis."""
    raw = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
    return np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def load(folder, part):
    """Return float32 pixels from 0 to 1, a row for each image, and the labels."""
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz")
    labels = read_idx(folder / f"{part}-labels-idx1-ubyte.gz")
    return images.reshape(len(images), -1) / np.float32(255), labels


def run(name, model, train, test):
    """Fit and score ``model``, and return the seconds that the fit took."""
    started = time.perf_counter()
    # The number of epochs is a budget, so reaching it is no news.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(*train)
    seconds = time.perf_counter() - started
    print(f"{name}: {model.score(*test):.2%} test accuracy, fitted in {seconds:.1f} s")
    return seconds


def main():
    parser = argparse.ArgumentParser(description="Train an MLP on Fashion-MNIST.")
    parser.add_argument("folder", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--compare", action="store_true", help="also run scikit-learn's MLP")
    arguments = parser.parse_args()
    try:
        train, test = load(arguments.folder, "train"), load(arguments.folder, "t10k")
    except FileNotFoundError as error:
        parser.error(
            f"{error.filename} is missing. Install dataset-fashion-mnist or name a folder."
        )

    shared = {"hidden_layer_sizes": (256,), "max_iter": 15, "random_state": 0}
    model = MLPClassifier(**shared, learning_rate="cosine", learning_rate_init=0.003)
    ours = run("theano_wrapper", model, train, test)
    if arguments.compare:
        theirs = run("scikit-learn", neural_network.MLPClassifier(**shared), train, test)
        print(f"theano_wrapper took {ours / theirs:.2f} of scikit-learn's time")


if __name__ == "__main__":
    main()
