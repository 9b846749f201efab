"""The manual's reference pages, written from the code's own docstrings and help texts."""
