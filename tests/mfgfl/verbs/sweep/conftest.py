import numpy as np
import pandas as pd
import pytest

import mfgfl


@pytest.fixture
def descent():
    """Gradient descent on ½ (w − center)² from 0, whose server is at center · (1 − (1 − step)^steps)."""
    return mfgfl.Game(
        client=[{"name": "a", "loss": {"kind": "quadratic", "center": 1.0}}],
        training={"rounds": 3, "local_steps": 2, "step": 0.1},
        dynamics={"aggregation": "rounds"},
    )


@pytest.fixture
def rows():
    generator = np.random.default_rng(0)
    x, z = generator.normal(size=(2, 60))
    return pd.DataFrame({"site": ["a/b", "$x$", "北京"] * 20, "x": x, "z": z, "y": 1 + 2 * x - z})
