"""The generators, against the distributions that define them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mfgfl.data.loading import load_federation
from mfgfl.errors import InputError
from mfgfl.game.data_settings import Data


def generated(model, **generator):
    return load_federation(Data(generator=generator, model=model, standardize=False))


def by_client(federation):
    train = federation.train
    return [(train.features[train.of(k), 1:], train.targets[train.of(k)]) for k in range(len(federation.clients))]


@pytest.mark.parametrize("kind", ["synthetic", "clinics"])
def test_the_seed_alone_decides_the_rows(kind):
    first, again, other = (generated("softmax", kind=kind, clients=3, seed=seed) for seed in (0, 0, 1))
    assert np.array_equal(first.train.features, again.train.features)
    assert first.sha256 == again.sha256 != other.sha256


def test_synthetic_has_sixty_features_and_ten_classes_even_if_some_never_occur():
    federation = generated("softmax", kind="synthetic", clients=1)
    assert len(federation.feature_names) == 61
    assert federation.classes == tuple("0123456789")
    assert len(set(federation.train.targets)) < 10


@pytest.mark.parametrize(("keys", "variance_of_centres"), [({"beta": 0}, 1), ({"beta": 2}, 5), ({"iid": True}, 0)])
def test_synthetic_features_and_sizes(keys, variance_of_centres):
    federation = generated("softmax", kind="synthetic", clients=400, features=3, classes=3, **keys)
    rows = [x for x, _ in by_client(federation)]
    assert np.var([x.mean(axis=0) for x in rows]) == pytest.approx(variance_of_centres, rel=0.2, abs=0.02)
    within = np.concatenate([x - x.mean(axis=0) for x in rows]).var(axis=0)
    assert_allclose(within, np.array([1, 2, 3]) ** -1.2, rtol=0.03)
    assert federation.train.sizes.min() >= 50
    quartiles = np.log(np.quantile(federation.train.sizes - 50, [0.25, 0.5, 0.75]))
    assert_allclose(quartiles, 4 + 2 * np.array([-0.6745, 0, 0.6745]), atol=0.4)


def test_synthetic_labels_are_a_linear_rule_that_iid_clients_share():
    def label_changes(x, y):
        return np.count_nonzero(np.diff(y[np.argsort(x[:, 0])]))

    unlike, alike = (generated("logistic", kind="synthetic", features=1, classes=2, iid=iid) for iid in (False, True))
    assert max(label_changes(x, y) for x, y in by_client(unlike)) == 1
    assert label_changes(unlike.train.features[:, 1:], unlike.train.targets) > 1
    assert label_changes(alike.train.features[:, 1:], alike.train.targets) <= 1


@pytest.mark.parametrize("heterogeneity", [0.0, 1.0])
def test_each_clinic_has_its_own_line(heterogeneity):
    federation = generated("linear", kind="clinics", clients=3, rows=20_000, heterogeneity=heterogeneity)
    assert federation.clients == ("clinic1", "clinic2", "clinic3")
    assert federation.train.sizes.tolist() == [30_000, 20_000, 10_000]
    slopes, intercepts = np.transpose([np.polyfit(x[:, 0], y, 1) for x, y in by_client(federation)])
    assert_allclose(intercepts, heterogeneity * np.array([-1, 0, 1]), atol=0.04)
    assert_allclose(np.sort(slopes), 1 + heterogeneity * np.array([-0.5, 0, 0.5]), atol=0.04)


def test_a_clinic_s_binary_target_follows_the_logistic_curve():
    federation = generated("logistic", kind="clinics", clients=1, rows=40_000)
    [(x, y)] = by_client(federation)
    assert federation.classes == ("0", "1")
    assert_allclose(federation.train.features.T @ (y - 1 / (1 + np.exp(-x[:, 0]))) / len(y), 0, atol=0.01)


def test_unfit_generators_are_refused():
    with pytest.raises(InputError, match="softmax"):
        generated("linear", kind="synthetic")
    with pytest.raises(InputError, match="the limit is"):
        generated("linear", kind="clinics", rows=10**12)
