import pytest


@pytest.fixture(scope="module", autouse=True)
def short_budget():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mfgfl.verbs.tune.tune._SECONDS", (2.0, 2.0))
        yield
