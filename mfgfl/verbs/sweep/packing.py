"""Pickling the user's own functions by value: to send them to workers, and to notice when they change.

These bytes pass only between the processes of a running sweep. No file holds them.
"""

import functools
import hashlib
import inspect
import io
import sys
import sysconfig
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from mfgfl.errors import InputError

_CachedFunction = type(functools.cache(abs))


def packed(value: Any, with_places: bool = True) -> bytes:
    """Pickle a value. Without `with_places`, code loses its file names and line numbers."""
    stream = io.BytesIO()
    registered = cloudpickle.list_registry_pickle_by_value()
    try:
        _Packer(stream, with_places).dump(value)
    except Exception as error:  # An object's own pickling can raise anything.
        raise InputError(f"The game holds a Python object that cannot be sent to a worker: {error}.") from None
    finally:
        for name in cloudpickle.list_registry_pickle_by_value() - registered:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])
    return stream.getvalue()


def code_digest(function: Any) -> str:
    """The SHA-256 of a callable as a worker receives it: its code, and every value that it refers to."""
    return hashlib.sha256(packed(function, with_places=False)).hexdigest()


class _Packer(cloudpickle.Pickler):
    """Sends the user's modules by value. A worker that imported one might not find it, or would miss later changes."""

    def __init__(self, stream: io.BytesIO, with_places: bool) -> None:
        super().__init__(stream)
        self._with_places = with_places

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType) and not self._with_places:
            # Lines move as a script is edited, and a notebook's cell has a new file name after each restart.
            return self.dispatch_table[CodeType](value.replace(co_filename="", co_firstlineno=1, co_linetable=b""))
        if isinstance(value, _CachedFunction):  # Pickle would send only its name.
            return _cached, (value.__wrapped__, value.cache_parameters())
        if module := _users_module(value):
            cloudpickle.register_pickle_by_value(module)
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            # A class sent by value carries an optional id, which is random, so no rerun of a script would resume.
            build, (*arguments, _random_id, extra), *state = reduced
            return build, (*arguments, None, extra), *state
        return reduced


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _users_module(value: Any) -> ModuleType | None:
    """The module that defines `value`, unless it is an installed one."""
    module = inspect.getmodule(value) if isinstance(value, FunctionType | ModuleType | type) else None
    if module is None or sys.modules.get(module.__name__) is not module:
        return None
    path = Path(getattr(module, "__file__", None) or "")
    is_installed = (
        module.__name__.partition(".")[0] in ("mfgfl", "mfgfl_solvers")
        or {"site-packages", "dist-packages"} & set(path.parts)
        or path.is_relative_to(sysconfig.get_path("stdlib"))
    )
    return module if path.suffix == ".py" and not is_installed else None
