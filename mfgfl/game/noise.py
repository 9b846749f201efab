"""The forms that the noise σ may take."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import PlainValidator

from mfgfl.game.section import AS_IS, per_weight
from mfgfl.game.user_function import UserFunction, as_user_function


def _noise(value: Any) -> Any:
    if isinstance(value := as_user_function(value), UserFunction):
        return value
    if isinstance(value, Mapping) and value.get("kind") == "python":
        return UserFunction.model_validate(value)
    if not (isinstance(value, list | tuple) and any(isinstance(row, list | tuple) for row in value)):
        return per_weight(value, lowest=0.0)
    lengths = {len(row) if isinstance(row, list | tuple) else 0 for row in value}
    if len(lengths) > 1 or 0 in lengths or not all(type(entry) in (int, float) for row in value for entry in row):
        raise ValueError(f"a matrix should have one row of numbers for each weight, all of one length, not {value!r}")
    return tuple(map(per_weight, value))


Noise = Annotated[Any, PlainValidator(_noise), AS_IS]
"""`Widths`, a matrix with one row a weight, or a callable."""
