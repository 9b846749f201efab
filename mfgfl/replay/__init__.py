"""A solved game's rates, in the terms of a real run."""
