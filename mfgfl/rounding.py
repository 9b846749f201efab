"""Rounded numbers as people write them."""


def rounded_text(value: float, digits: int = 2) -> str:
    """The value to `digits` significant digits, with no exponent below a million: "100", and not "1e+02"."""
    return f"{float(f'{value:.{digits}g}'):,g}"
