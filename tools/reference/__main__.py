"""`python -m tools.reference` rewrites docs/reference."""

from tools.reference.pages import reference_pages

for path, text in reference_pages().items():
    path.write_text(text, encoding="utf-8")
