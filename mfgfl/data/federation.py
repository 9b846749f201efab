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

    @staticmethod
    def owned(features: Floats, targets: Floats, owners: Integers, client_count: int) -> "Rows":
        """`owners` is each row's client, in ascending order."""
        return Rows(features, targets, np.searchsorted(owners, np.arange(client_count + 1)).astype(np.int64))

    @property
    def sizes(self) -> Integers:
        return np.diff(self.starts)

    @property
    def owners(self) -> Integers:
        """(row,): each row's client."""
        return np.repeat(np.arange(len(self.starts) - 1), self.sizes)

    def of(self, client: int) -> slice:
        return slice(self.starts[client], self.starts[client + 1])


@dataclass(frozen=True)
class Federation:
    clients: tuple[str, ...]
    held_out_clients: tuple[str, ...]
    """The clients that take no part in the run."""
    train: Rows
    validation: Rows | None
    test: Rows | None
    """Held-out rows number their clients through `clients` and then on through `held_out_clients`."""
    shares: Floats
    """(client,): α of the pooled risk. They sum to 1, and a client with no training rows has 0."""
    shares_by_size: bool
    feature_names: tuple[str, ...]
    """The name of each column of `features`: "intercept", "age", "gender=M", …"""
    input_shape: tuple[int, ...]
    """The shape in which a user's model takes one row's features. `features` holds them flat."""
    has_intercept: bool
    feature_mean: Floats
    feature_scale: Floats
    """A column is (the table's value − mean) / scale. They are 0 and 1 where nothing was standardised."""
    classes: tuple[str, ...]
    """The labels by index, or none for a regression. For `logistic`, the second is the positive one."""
    sha256: str
    """The checksum of the file's bytes, or of the values of a table that has no file."""
    warnings: tuple[str, ...] = ()
    input_type: str = "float64"
    """NumPy's name for the type of the user's own features."""
    target_shape: tuple[int, ...] = ()
    """The shape of one row's target in the user's own array."""
    target_values: Floats | None = None
    """For a user's loss: the distinct targets in ascending order, where the rows hold only indices into them."""

    @property
    def splits(self) -> dict[str, Rows]:
        """The rows of "train", and of "validation" and "test" if there are any."""
        every = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: rows for name, rows in every.items() if rows}

    def examples(self, task: str | None) -> Examples:
        parts = self.splits.values()
        splits = tuple((rows.features.reshape(-1, *self.input_shape), rows.targets) for rows in parts)
        return Examples(splits, self.input_type, self.target_shape, self.target_values, self.classes, task)

    def flipped_targets(self) -> Floats:
        """The training targets under a fault: classes and other indices reversed, or mirrored about the pooled mean."""
        targets = self.train.targets
        count = len(self.classes if self.target_values is None else self.target_values)
        return count - 1 - targets if count else 2 * targets.mean() - targets
