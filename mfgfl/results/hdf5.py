"""The root of a result file: its version, its origin, and the checks that it is whole."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

from mfgfl.errors import InputError
from mfgfl.output import replacing, require_result_path
from mfgfl.version import __version__

FORMAT_VERSION = 1
BY_WEIGHT = "by_weight"
"""The group that holds one for each weight of a separable game."""
# HDF5 1.10 checksums its own metadata, attributes and chunk indices included.
_HDF5_LAYOUT = ("v110", "v110")
_GROUPS = {"equilibrium", "particles", "fedavg", "comparison", "training", "baselines", "sweep", "forecast", "tuned"}
# These have a checksum of their own, because the first one of released files leaves them out.
_OTHER_GROUPS = {"normal_clouds", "deviation", "correlated_particles", "forecast_check"}


@contextmanager
def writing_result(path: Path, game_text: str, data_sha256: str) -> Iterator[h5py.File]:
    require_result_path(path)
    # Built in memory, since HDF5 cannot close a file cleanly once a write to a full disk has failed.
    image = io.BytesIO()
    with h5py.File(image, "w", libver=_HDF5_LAYOUT) as file:
        file.attrs.update(
            format_version=FORMAT_VERSION, mfgfl_version=__version__, game=game_text, data_sha256=data_sha256
        )
        yield file
        file.attrs.update(text_sha256=_main_checksum(file), other_text_sha256=_other_checksum(file))
    with replacing(path) as stream:
        stream.write(image.getbuffer())


@contextmanager
def reading_result(path: Path) -> Iterator[h5py.File]:
    if not path.is_file():
        raise InputError(f"There is no result file {path}.")
    try:
        if not h5py.is_hdf5(path):
            raise InputError(
                f"{path} is not an HDF5 file, or its start is damaged. This takes a result, as written by "
                "`mfgfl solve GAME -o FILE.h5`, and not a game file or an export."
            )
        with h5py.File(path, "r", locking="best-effort") as file:
            if "format_version" not in file.attrs:
                raise InputError(f"{path} is an HDF5 file, but not a result of mfgfl.")
            if file.attrs["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {file.attrs['format_version']}, and mfgfl {__version__} reads "
                    f"up to {FORMAT_VERSION}. Upgrade mfgfl."
                )
            if not _has_whole_text(file):
                raise InputError(f"{path} is damaged: its text does not match its checksum.")
            yield file
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot read {path}: it is damaged, in use by a writer, or not a result of mfgfl ({error})."
        ) from None


def _has_whole_text(file: h5py.File) -> bool:
    """HDF5 keeps strings in a heap that none of its own checksums covers."""
    if "other_text_sha256" in file.attrs and file.attrs["other_text_sha256"] != _other_checksum(file):
        return False
    return file.attrs["text_sha256"] == _main_checksum(file)


def _main_checksum(file: h5py.File) -> str:
    groups = [file[name] for name in sorted(file.keys() & _GROUPS)]
    groups += [group for _, group in sorted(file.get(BY_WEIGHT, {}).items())]
    return _checksum(groups, file.attrs["game"], file.attrs["data_sha256"])


def _other_checksum(file: h5py.File) -> str:
    return _checksum([file[name] for name in sorted(file.keys() & _OTHER_GROUPS)])


def _checksum(groups: list[h5py.Group], *first_texts: str) -> str:
    texts = list(first_texts)
    for group in groups:
        texts += [value for _, value in sorted(group.attrs.items()) if isinstance(value, str)]
        for _, dataset in sorted(group.items()):
            if isinstance(dataset, h5py.Dataset) and h5py.check_string_dtype(dataset.dtype):
                texts += dataset.asstr()[()].ravel().tolist()
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()
