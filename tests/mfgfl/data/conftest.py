import pytest

from mfgfl.data.loading import load_federation
from mfgfl.game.data_settings import Data


@pytest.fixture
def load(tmp_path):
    """Load text or bytes as a file, in the table's own units, with the client `site` and the target `y`."""

    def run(content, name="t.csv", **keys):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        federation = load_federation(Data(file=path, **{"client": "site", "target": "y", "standardize": False, **keys}))
        assert all(warning.code for warning in federation.warnings)
        return federation

    return run
