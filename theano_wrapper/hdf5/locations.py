"""Checks of where a file is: at a path, or in an open file or group."""

import os
import stat
from typing import Any, TypeAlias

import h5py

Location: TypeAlias = str | bytes | os.PathLike | h5py.Group


def as_path(location: Any) -> str:
    """Return a location that is not an open file or group, as text."""
    if not isinstance(location, str | bytes | os.PathLike):
        raise TypeError(f"Expected a path or an open HDF5 file or group, got {location!r}.")
    return os.fsdecode(location)


def check_open(group: h5py.Group) -> None:
    """Refuse a closed file, or a group in one."""
    if not group:
        raise ValueError("The HDF5 file is closed.")


def regular_file(path: str) -> os.stat_result:
    """Refuse a folder, or a device or pipe, which could block a read or be replaced by a write."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        kind = IsADirectoryError if stat.S_ISDIR(status.st_mode) else OSError
        raise kind(f"{path!r} is not a regular file.")
    return status
