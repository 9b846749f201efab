"""Warnings as summaries and files hold them: a list of texts, and a list of codes beside it."""

import tomllib
from collections.abc import Sequence

from mfgfl.warnings import Code, CodedWarning

# Files with no codes: `compare` needs this one for its diagnosis. The text is that of those files, so never change it.
_CODE_BY_OLD_TEXT = {
    "cost.effort is 0, or negligible beside this loss, and there is no dynamics.noise. So clients stop dead and pile "
    "up in clouds of no width, which no density resolves. Means and costs hold, but not the spreads. Raise "
    "cost.effort, which is in the loss's units.": Code.PILING_UP
}


def outdated_warnings(version: str, game_text: str) -> tuple[CodedWarning, ...]:
    """What no longer holds of a solved game that the given version of mfgfl stored."""
    warning = Code.OTHER_PARTITION(
        "This result was solved by mfgfl 0.1.0, whose data.partition gave each client other rows than it does now. "
        "Its rates are therefore for other clients. Solve the game again."
    )
    return (warning,) * (version == "0.1.0" and "partition" in tomllib.loads(game_text).get("data", {}))


def codes_of(warnings: Sequence[str]) -> tuple[Code, ...]:
    return tuple(getattr(warning, "code", Code.UNCODED) for warning in warnings)


def plain_lists(warnings: Sequence[str]) -> dict[str, list[str]]:
    return {"warnings": list(map(str, warnings)), "warning_codes": list(map(str, codes_of(warnings)))}


def with_codes(texts: Sequence[str], codes: Sequence[str] | None) -> tuple[CodedWarning, ...]:
    """The inverse of `plain_lists`. `codes` is None if they were not stored."""
    if codes is None:
        return tuple(_CODE_BY_OLD_TEXT.get(text, Code.UNCODED)(text) for text in texts)
    known = {code.value: code for code in Code}
    return tuple(known.get(code, Code.UNCODED)(text) for text, code in zip(texts, codes, strict=True))
