"""Warnings as summaries and files hold them: a list of texts, and a list of codes beside it."""

from collections.abc import Sequence

from mfgfl.warnings import Code, CodedWarning

# Files with no codes: `compare` needs this one for its diagnosis. The text is that of those files, so never change it.
_CODE_BY_OLD_TEXT = {
    "cost.effort is 0, or negligible beside this loss, and there is no dynamics.noise. So clients stop dead and pile "
    "up in clouds of no width, which no density resolves. Means and costs hold, but not the spreads. Raise "
    "cost.effort, which is in the loss's units.": Code.PILING_UP
}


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
