"""A table of clients as arrays: what the games and training both start from."""

from dataclasses import dataclass

import numpy as np

from mfgfl.game.user_model import Examples
from mfgfl_solvers.runtime.arrays import Floats, Integers


@dataclass(frozen=True)
class Rows:
    """Rows sorted by client. Client k has rows `starts[k]` to `starts[k + 1]`, and may have none."""

    features: Floats
    """(row, feature), C-ordered, encoded and standardised. With an intercept, column 0 is all ones."""
    targets: Floats
    """(row,): the number to predict, or an index into the classes or the `target_values`."""
    starts: Integers

    @property
    def sizes(self) -> Integers:
        return np.diff(self.starts)

    def of(self, client: int) -> slice:
        return slice(self.starts[client], self.starts[client + 1])


@dataclass(frozen=True)
class Federation:
    clients: tuple[str, ...]
    train: Rows
    test: Rows | None
    shares: Floats
    """(client,): α of the pooled risk. They sum to 1, and a client with no training rows has 0."""
    feature_names: tuple[str, ...]
    """One a column of `features`: "intercept", "age", "gender=M", …"""
    input_shape: tuple[int, ...]
    """Of one row's features, as a user's model takes them. `features` holds them flat."""
    has_intercept: bool
    feature_mean: Floats
    feature_scale: Floats
    """A column is (the table's value − mean) / scale. They are 0 and 1 where nothing was standardised."""
    classes: tuple[str, ...]
    """The labels by index, or none for a regression. For `logistic`, the second is the positive one."""
    sha256: str
    """Of the file's bytes, or of the values of a table that has no file."""
    warnings: tuple[str, ...] = ()
    input_type: str = "float64"
    target_shape: tuple[int, ...] = ()
    """As the user's own arrays have them: NumPy's name for the features' type, and the shape of a row's target."""
    target_values: Floats | None = None
    """For a user's loss: the distinct targets in ascending order, where the rows hold only indices into them."""

    def examples(self, task: str | None) -> Examples:
        parts = [self.train, self.test] if self.test else [self.train]
        splits = tuple((rows.features.reshape(-1, *self.input_shape), rows.targets) for rows in parts)
        return Examples(splits, self.input_type, self.target_shape, self.target_values, self.classes, task)

    def flipped_targets(self) -> Floats:
        """The training targets under a fault: classes and other indices reversed, or mirrored about the pooled mean."""
        targets = self.train.targets
        count = len(self.classes if self.target_values is None else self.target_values)
        return count - 1 - targets if count else 2 * targets.mean() - targets
