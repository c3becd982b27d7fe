"""Writing that leaves the old file whole if it fails."""

import io
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import h5py

from theano_wrapper.hdf5.locations import Location, as_path, check_open, regular_file


@contextmanager
def writing(target: Location, **options: Any) -> Iterator[h5py.Group]:
    """Write into an open file or group, or replace the file at a path when the block succeeds.

    After a failure or a kill, a path holds its old file, whole. ``options`` go to ``h5py.File``.

    Examples
    --------
    >>> import tempfile
    >>> from theano_wrapper.hdf5 import reading, writing
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with writing(f"{folder}/a.h5") as file:
    ...         file["x"] = [1.0, 2.0]
    ...     with reading(f"{folder}/a.h5", "a vector") as file:
    ...         file.array("x")
    array([1., 2.])
    """
    if isinstance(target, h5py.Group):
        check_open(target)
        if target.file.mode == "r":
            raise PermissionError(f"{target.file.filename!r} is open for reading only.")
        yield target
        target.file.flush()
        return
    path = as_path(target)
    # HDF5 cannot recover from a full disk, so it only ever writes to memory.
    image = io.BytesIO()
    with h5py.File(image, "w", **options) as file:
        yield file
    _replace_file(path, image.getbuffer())


def _replace_file(path: str, content: memoryview) -> None:
    """Replace the file that ``path`` leads to, keeping its permissions and any links to it."""
    real = os.path.realpath(path)
    old = regular_file(real) if os.path.lexists(real) else None
    if old and not os.access(real, os.W_OK):
        raise PermissionError(f"{path!r} is read-only.")
    temporary = os.path.join(os.path.dirname(real), f".{secrets.token_hex(8)}.tmp")
    mode = 0o600 if old else 0o666
    try:
        # realpath reads "absent/" and "absent/../a" as if that folder were there.
        os.stat(os.path.join(os.path.dirname(path), os.curdir))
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
    except PermissionError as error:
        cause = f"{error.strerror} (saving makes a new file in the folder, and then renames it)"
        raise PermissionError(error.errno, cause, path) from error
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from error
    finally:
        with suppress(OSError):
            os.unlink(temporary)
