"""The HDF5 file around an encoded model: its version, checksum and limits."""

import hashlib
import json
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from theano_wrapper import __version__, hdf5
from theano_wrapper.storage.codec import Decoder, Encoder, name_of, refusal
from theano_wrapper.storage.kinds import MODELS, NAMES
from theano_wrapper.storage.records import require

FORMAT = "theano_wrapper"
VERSION = 1
# To change what a file holds or means, raise VERSION and add here, under the old number, the
# function that turns a description and its arrays into those of the next version.
UPGRADES: dict[int, Callable[[Any, list[np.ndarray]], tuple[Any, list[np.ndarray]]]] = {}

MAX_ARRAYS = 20_000
MAX_DESCRIPTION_BYTES = 2**26

Path = str | bytes | os.PathLike


def save(model: Any, path: Path) -> None:
    """Write a model to one HDF5 file, with all that it needs to predict and to train further.

    After a failure or a kill, ``path`` holds its old file, whole.

    Parameters
    ----------
    model : layer, trainer, estimator, TableEncoder or bob Machine
        Fitted or not.
    path : str or path

    Raises
    ------
    TypeError
        If the model holds code of your own, or an unsupported transformer. Use joblib for those.
    ValueError
        If the model's arrays do not fit together, or it is past a limit of the format.

    Examples
    --------
    >>> import tempfile
    >>> from theano_wrapper import load, save
    >>> from theano_wrapper.layers import MultiLayerPerceptron
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(MultiLayerPerceptron(4, 8, 3), f"{folder}/model.h5")
    ...     load(f"{folder}/model.h5")
    <MultiLayerPerceptron 4-8-3, tanh, float64, 67 parameters>
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("save takes the model first, and then the path.")
    path = os.fspath(path)
    if NAMES.get(type(model)) not in MODELS:
        raise refusal("it", f"is {name_of(model)}")
    encode = Encoder()
    try:
        tree, arrays = encode(model, type(model).__name__), encode.arrays
        text = json.dumps(tree, ensure_ascii=False).encode(errors="surrogatepass")
        _check_size(len(text), len(arrays))
        total = len(text) + sum(array.nbytes for array in arrays)
        require(total < hdf5.MAX_BYTES - 2**10, f"It is past {hdf5.MAX_BYTES:,} bytes.")
        # What would not load must not take the place of a good file.
        _decode(text, arrays, VERSION)
    except ValueError as error:
        raise ValueError(f"Cannot save this {type(model).__name__}. {error}") from error
    # From this version of HDF5 on, its own structures carry checksums.
    with hdf5.writing(path, libver=("v108", "v108")) as file:
        file.attrs["format"], file.attrs["version"] = np.bytes_(FORMAT), VERSION
        file.attrs["written_by"], file.attrs["n_arrays"] = np.bytes_(__version__), len(arrays)
        file.attrs["sha256"] = np.bytes_(_checksum(text, arrays, VERSION))
        file["description"] = np.bytes_(text)
        group = file.create_group("arrays")
        for number, array in enumerate(arrays):
            group[str(number)] = array


def load(path: Path) -> Any:
    """Return the model that ``save`` wrote. Nothing in the file is unpickled, imported or run.

    Parameters
    ----------
    path : str or path

    Raises
    ------
    BadFileError
        If the file is damaged, of another kind, past a limit, or from a newer release. This is a
        ``ValueError``.

    Examples
    --------
    >>> import tempfile
    >>> from theano_wrapper import MLPRegressor, load, save
    >>> model = MLPRegressor(random_state=0).partial_fit([[0.0], [1.0]], [1.0, 3.0])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(model, f"{folder}/model.h5")
    ...     twin = load(f"{folder}/model.h5")
    >>> twin.predict([[0.5]]) == model.predict([[0.5]])
    array([ True])
    """
    with hdf5.reading(os.fspath(path), "a saved model") as file:
        if file.attribute("format", "S") != FORMAT:
            hint = " For bob's files, use bob.Machine(path)." if "nhidden" in file else ""
            raise ValueError(f"theano_wrapper.save did not write it.{hint}")
        version = file.attribute("version", "iu")
        require(version is not None and version >= 1, "It has no valid version.")
        if version <= VERSION:
            return _decode(*_read(file, version), version)
    raise hdf5.BadFileError(
        f"{os.fsdecode(path)!r} has format version {version}, which is newer than the version "
        f"{VERSION} that theano_wrapper {__version__} reads. Upgrade theano_wrapper."
    )


def _read(file: hdf5.Reader, version: int) -> tuple[bytes, list[np.ndarray]]:
    description, count = file.array("description", "S"), file.attribute("n_arrays", "iu")
    # HDF5 cannot compress a scalar, so parsing it takes memory in proportion to the file.
    require(description.ndim == 0 and count is not None, "Its header is incomplete.")
    _check_size(description.nbytes, count)
    text, group = description.tobytes(), file.group("arrays")
    arrays = [group.array(str(number), "biufS") for number in range(count)]
    intact = file.attribute("sha256", "S") == _checksum(text, arrays, version)
    require(intact, "Its content does not match its checksum.")
    return text, arrays


def _check_size(description_bytes: int, n_arrays: int) -> None:
    require(
        n_arrays <= MAX_ARRAYS, f"It has {n_arrays:,} arrays, past the limit of {MAX_ARRAYS:,}."
    )
    require(
        description_bytes <= MAX_DESCRIPTION_BYTES,
        f"Its description is past the limit of {MAX_DESCRIPTION_BYTES:,} bytes.",
    )


def _checksum(text: bytes, arrays: list[np.ndarray], version: int) -> str:
    digest = hashlib.sha256(b"%d %d\n%b" % (version, len(text), text))
    for array in arrays:
        digest.update(f"{array.dtype.str} {list(array.shape)}\n".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _decode(text: bytes, arrays: list[np.ndarray], version: int) -> Any:
    try:
        tree = json.loads(text.decode(errors="surrogatepass"))
        for old in range(version, VERSION):
            tree, arrays = UPGRADES[old](tree, arrays)
        model = Decoder(arrays)(tree)
    except (AttributeError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"A part is missing or of the wrong type ({error!r:.300}).") from error
    require(NAMES.get(type(model)) in MODELS, "It holds no model.")
    return model
