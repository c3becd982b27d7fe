"""Reading HDF5 files that may be damaged or hostile, and writing them atomically."""

import io
import itertools
import math
import os
import secrets
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import h5py
import numpy as np

Location: TypeAlias = str | bytes | os.PathLike | h5py.Group

# One reading yields at most MAX_BYTES, and at most FREE_BYTES plus EXPANSION times the file's size.
MAX_BYTES = 2**32
FREE_BYTES = 2**24
EXPANSION = 100

# Any other filter would make HDF5 look for a plug-in.
_FILTERS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}
_KINDS = {"b": "booleans", "i": "integers", "u": "integers", "f": "floats", "S": "fixed-size text"}
_FAILURES = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError, zlib.error)
_CHECKSUM_BYTES = 4


class BadFileError(ValueError, RuntimeError, OSError):
    """A file is damaged, of another kind, or unsafe to read. bob programs catch RuntimeError."""


@dataclass
class _Allowance:
    file_size: int
    spent: int = 0

    def spend(self, name: str, size: int) -> None:
        self.spent += size
        if self.spent > MAX_BYTES:
            raise ValueError(f"{name} declares {size:,} bytes, past the limit of {MAX_BYTES:,}.")
        if self.spent > FREE_BYTES + EXPANSION * self.file_size:
            raise ValueError(
                f"{name} declares {size:,} bytes, far more than a file of {self.file_size:,} holds."
            )


class Reader:
    """A group whose members are checked before anything is followed or allocated.

    Names are those of direct members. Get one from ``reading``, which reports its errors.
    """

    def __init__(self, group: h5py.Group, allowance: _Allowance, prefix: str = "") -> None:
        self._group, self._allowance, self._prefix = group, allowance, prefix

    def __contains__(self, name: str) -> bool:
        # A path would be resolved through whatever links it passes.
        return bool(name) and "/" not in name and self._group.id.links.exists(name.encode())

    def require(self, *names: str) -> None:
        """Raise an error that lists those of ``names`` which are absent."""
        missing = [self._prefix + name for name in names if name not in self]
        if missing:
            raise ValueError(f"It lacks {', '.join(missing)}.")

    def group(self, name: str) -> "Reader":
        """Return a subgroup."""
        return Reader(self._member(name, h5py.Group), self._allowance, f"{self._prefix}{name}/")

    def array(self, name: str, kinds: str = "fiu") -> np.ndarray:
        """Return a dataset whose dtype is of one of NumPy's ``kinds``, out of "biufS"."""
        dataset, label = self._member(name, h5py.Dataset), self._prefix + name
        plist = dataset.id.get_create_plist()
        if plist.get_layout() == h5py.h5d.VIRTUAL or plist.get_external_count():
            raise ValueError(f"{label} keeps its data in other files.")
        size = self._admit(label, dataset.id, kinds)
        if plist.get_layout() == h5py.h5d.CHUNKED:
            self._check_chunks(label, dataset, plist)
        elif not size <= dataset.id.get_storage_size() <= self._allowance.file_size:
            raise ValueError(f"{label} declares {size:,} bytes that the file does not hold.")
        return np.asarray(dataset[()])

    def item(self, name: str, kinds: str = "fiu") -> Any:
        """Return the one value in a dataset of any rank. Text is decoded as UTF-8."""
        return _only(self._prefix + name, self.array(name, kinds))

    def attribute(self, name: str, kinds: str = "fiu") -> Any:
        """Return the one value of an attribute, as ``item`` does, or None if it is absent."""
        if name not in self._group.attrs:
            return None
        label = f"Attribute {self._prefix}{name}"
        self._admit(label, self._group.attrs.get_id(name), kinds)
        return _only(label, np.asarray(self._group.attrs[name]))

    def _member(self, name: str, kind: type) -> Any:
        self.require(name)
        if self._group.id.links.get_info(name.encode()).type != h5py.h5l.TYPE_HARD:
            raise ValueError(f"{self._prefix}{name} is a link, and links are not followed.")
        member = self._group[name]
        if not isinstance(member, kind):
            raise ValueError(f"{self._prefix}{name} is not a {kind.__name__.lower()}.")
        return member

    def _admit(self, label: str, stored: Any, kinds: str) -> int:
        """Check the type of a dataset or attribute, and count its bytes against the limits."""
        dtype, shape = stored.dtype, stored.shape
        # HDF5 would convert any bit layout that a damaged header describes, without checking it.
        usual = dtype.kind in "bS" or stored.get_type() == h5py.h5t.py_create(dtype)
        if dtype.kind not in kinds or shape is None or not usual:
            wanted = " or ".join(dict.fromkeys(_KINDS[kind] for kind in kinds))
            raise ValueError(f"{label} must hold plain {wanted}, not this kind of {dtype}.")
        size = math.prod(shape) * dtype.itemsize
        self._allowance.spend(label, size)
        return size

    def _check_chunks(self, label: str, dataset: h5py.Dataset, plist: Any) -> None:
        filters = [plist.get_filter(i)[0] for i in range(plist.get_nfilters())]
        if not _FILTERS.issuperset(filters):
            raise ValueError(f"{label} is compressed with something other than gzip.")
        counts = [-(-n // chunk) for n, chunk in zip(dataset.shape, dataset.chunks, strict=True)]
        padding = math.prod(counts) * math.prod(dataset.chunks) - dataset.size
        self._allowance.spend(label, padding * dataset.dtype.itemsize)
        if dataset.id.get_num_chunks() != math.prod(counts):
            raise ValueError(f"{label} declares data that the file does not hold.")
        if dataset.id.get_storage_size() > self._allowance.file_size:
            raise ValueError(f"{label} declares chunks that are larger than the file.")
        # HDF5 inflates a chunk without bound, and reads past the end of one that is too short.
        size = math.prod(dataset.chunks) * dataset.dtype.itemsize
        starts = [range(0, n, step) for n, step in zip(dataset.shape, dataset.chunks, strict=True)]
        for start in itertools.product(*starts) if dataset.size else ():
            skipped, chunk = dataset.id.read_direct_chunk(start)
            if _unpacked_size(chunk, filters, skipped, size) != size:
                raise ValueError(f"{label} has a chunk of the wrong size.")


def _unpacked_size(chunk: bytes, filters: list[int], skipped: int, expected: int) -> int:
    """Return the size of a chunk with its filters undone, stopping just past ``expected``."""
    for position, code in reversed(list(enumerate(filters))):
        if skipped >> position & 1:
            continue
        if code == h5py.h5z.FILTER_FLETCHER32:
            chunk = chunk[:-_CHECKSUM_BYTES]
        elif code == h5py.h5z.FILTER_DEFLATE:
            chunk = zlib.decompressobj().decompress(chunk, expected + _CHECKSUM_BYTES + 1)
    return len(chunk)


def _only(label: str, array: np.ndarray) -> Any:
    if array.size != 1:
        raise ValueError(f"{label} must hold one value, got shape {array.shape}.")
    value = array.item()
    return value.decode() if isinstance(value, bytes) else value


def _path(location: Any) -> str:
    if not isinstance(location, str | bytes | os.PathLike):
        raise TypeError(f"Expected a path or an open HDF5 file or group, got {location!r}.")
    return os.fsdecode(location)


def _check_open(group: h5py.Group) -> None:
    if not group:
        raise ValueError("The HDF5 file is closed.")


def _regular_file(path: str) -> os.stat_result:
    """Refuse a folder, or a device or pipe, which could block a read or be replaced by a write."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        kind = IsADirectoryError if stat.S_ISDIR(status.st_mode) else OSError
        raise kind(f"{path!r} is not a regular file.")
    return status


@contextmanager
def reading(source: Location, content: str) -> Iterator[Reader]:
    """Read from a path, or from an open file or group, which stays open.

    A failure in the block, its own ``ValueError`` included, becomes a ``BadFileError`` that names
    the file and the ``content`` expected. A missing or forbidden path raises its usual error.
    """
    if isinstance(source, h5py.Group):
        _check_open(source)
        path = source.file.filename
    else:
        path = _path(source)
        _regular_file(path)
    try:
        if isinstance(source, h5py.Group):
            yield Reader(source, _Allowance(source.file.id.get_filesize()))
        else:
            with h5py.File(path, "r") as file:
                yield Reader(file, _Allowance(file.id.get_filesize()))
    except (PermissionError, BlockingIOError):
        raise
    except _FAILURES as error:
        raise BadFileError(
            f"Cannot read {content} from {path!r}: it is damaged or of another kind. {error}"
        ) from error


@contextmanager
def writing(target: Location, **options: Any) -> Iterator[h5py.Group]:
    """Write into an open file or group, or replace the file at a path when the block succeeds.

    After a failure or a kill, a path holds its old file, whole. ``options`` go to ``h5py.File``.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with writing(f"{folder}/a.h5") as file:
    ...         file["x"] = [1.0, 2.0]
    ...     with reading(f"{folder}/a.h5", "a vector") as file:
    ...         file.array("x")
    array([1., 2.])
    """
    if isinstance(target, h5py.Group):
        _check_open(target)
        if target.file.mode == "r":
            raise PermissionError(f"{target.file.filename!r} is open for reading only.")
        yield target
        target.file.flush()
        return
    path = _path(target)
    # HDF5 cannot recover from a full disk, so it only ever writes to memory.
    image = io.BytesIO()
    with h5py.File(image, "w", **options) as file:
        yield file
    _replace_file(path, image.getbuffer())


def _replace_file(path: str, content: memoryview) -> None:
    """Replace the file that ``path`` leads to, keeping its permissions and any links to it."""
    real = os.path.realpath(path)
    old = _regular_file(real) if os.path.lexists(real) else None
    if old and not os.access(real, os.W_OK):
        raise PermissionError(f"{path!r} is read-only.")
    temporary = os.path.join(os.path.dirname(real), f".{secrets.token_hex(8)}.tmp")
    mode = 0o600 if old else 0o666
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if old:
            # Only some users, on some systems, may give a file away.
            for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                with suppress(OSError, AttributeError):
                    os.chown(temporary, *owner)
            os.chmod(temporary, stat.S_IMODE(old.st_mode))
        os.replace(temporary, real)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from error
    finally:
        with suppress(OSError):
            os.unlink(temporary)
