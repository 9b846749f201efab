import pytest

from tools.lower_bounds import lowest_versions


def test_each_requirement_is_pinned_to_its_lower_bound():
    pins = lowest_versions(["numba>=0.61,<0.69", "dask[distributed]>=2024.8", "tomli-w>=1.0"])
    assert pins == ["numba==0.61", "dask==2024.8", "tomli-w==1.0"]


def test_a_requirement_without_one_is_refused():
    with pytest.raises(ValueError, match="'numpy' should begin with its lower bound"):
        lowest_versions(["numpy"])
