"""Keeping a name text when a spreadsheet opens a CSV file."""

import re

_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|nov(ember)?"
    "|dec(ember)?"
)
# What begins with a letter and is still converted: truth values, missing values, dates, and amounts of money.
_CONVERTED = re.compile(
    r"true|false|wahr|falsch|vrai|faux|verdadero|verdadeiro|falso|vero|waar|onwaar|истина|ложь"
    rf"|na|n/a|nan|null|none|inf|infinity|({_MONTHS})[\W\d]*\d.*|(r\$?|kr\.?|chf|eur|usd) ?[\d.,]+",
    re.IGNORECASE | re.DOTALL,
)


def as_text_cell(name: str) -> str:
    """Quotes stop no conversion, and ="…" is itself a formula. A leading apostrophe is plain, and easily undone."""
    is_ordinary = name[:1].isalpha() and not _CONVERTED.fullmatch(name.strip())
    return name if is_ordinary else f"'{name}"
