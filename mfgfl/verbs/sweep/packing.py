"""Pickling the user's own functions by value: to send them to workers, and to notice when they change.

These bytes pass only between the processes of a running sweep. No file holds them.
"""

import hashlib
import inspect
import io
import secrets
import sys
import sysconfig
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from mfgfl.errors import InputError


def packed(value: Any) -> bytes:
    try:
        return _dumped(value, _Packer)
    except Exception as error:  # An object's own pickling can raise anything.
        raise InputError(f"The game holds a Python object that cannot be sent to a worker: {error}.") from None


def code_digest(function: Any) -> str:
    """A SHA-256 of a callable's code and of every value that it refers to."""
    try:
        return hashlib.sha256(_dumped(function, _Describer)).hexdigest()
    except Exception:  # What cannot be described matches no earlier run.
        return secrets.token_hex(32)


def _dumped(value: Any, kind: type["_Packer"]) -> bytes:
    stream, registered = io.BytesIO(), cloudpickle.list_registry_pickle_by_value()
    try:
        kind(stream).dump(value)
    finally:
        for name in cloudpickle.list_registry_pickle_by_value() - registered:
            cloudpickle.unregister_pickle_by_value(sys.modules[name])
    return stream.getvalue()


class _Packer(cloudpickle.Pickler):
    """A worker that imported the user's module would miss what was changed in it since, or not find it at all."""

    def reducer_override(self, value: Any) -> Any:
        if module := _users_module(value):
            cloudpickle.register_pickle_by_value(module)
        return super().reducer_override(value)


class _Describer(_Packer):
    """Leaves out what differs between two runs of one script or notebook: file names, lines and class ids."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            names = (value.co_names, value.co_varnames, value.co_freevars, value.co_argcount)
            return str, (), (value.co_code, value.co_consts, value.co_exceptiontable, names)
        if isinstance(value, type) and (value.__module__ == "__main__" or _users_module(value)):
            members = {name: item for name, item in vars(value).items() if name not in _BOOKKEEPING}
            return str, (), (value.__name__, value.__bases__, members)
        return super().reducer_override(value)


_BOOKKEEPING = ("__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl")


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
