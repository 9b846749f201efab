"""Upper bounds on ε for rounds of the Gaussian mechanism, where neighbouring federations differ by one whole client.

Without sampling, all rounds together are one Gaussian mechanism, whose ε is exact. Poisson sampling lowers it, by as
much as a numerical accountant can prove.
"""

import functools
import math
import warnings
from typing import NamedTuple

# How far the accountant's upper bound may lie above its estimate, as a share of ε.
_SLACK = 0.008
# The least such gap is this times the root of the rounds. A finer bound would take gigabytes.
_LEAST_EPSILON_ERROR = 2e-5
_NOISE_PRECISION = 2e-3


class Mechanism(NamedTuple):
    rounds: int
    delta: float
    sensitivity: float
    """How far one client can move a round's sum, in clips."""
    joining: float = 1.0
    """q, under Poisson sampling. It is 1 for a sampler that has no proof of amplification."""


@functools.cache
def epsilon_of(mechanism: Mechanism, noise_multiplier: float) -> float:
    if not noise_multiplier:
        return math.inf
    noise = noise_multiplier / mechanism.sensitivity
    epsilon = _unamplified(math.sqrt(mechanism.rounds) / noise, mechanism.delta) * (1 + _SLACK / 10)
    if mechanism.joining == 1:
        return epsilon
    # Each bound says how finely the next must be computed.
    error = math.inf
    while (finer := max(_SLACK * epsilon, _LEAST_EPSILON_ERROR * math.sqrt(mechanism.rounds))) < error / 1.5:
        error = max(finer, error / 20) if error < math.inf else min(finer, 0.5)
        epsilon = min(epsilon, _amplified(mechanism, noise, error))
    return epsilon


@functools.cache
def noise_for(mechanism: Mechanism, epsilon: float) -> float:
    """A noise multiplier whose bound is at most ε, and within a few thousandths of the least such."""
    from scipy.optimize import brentq

    def excess(log_noise: float) -> float:
        return math.log(max(epsilon_of(mechanism, math.exp(log_noise)), 1e-300) / epsilon)

    log_ratio = brentq(lambda trial: _unamplified(math.exp(trial), mechanism.delta) - epsilon, -60, 60)
    unsampled = math.log(mechanism.sensitivity * math.sqrt(mechanism.rounds)) - log_ratio + 2 * _NOISE_PRECISION
    # A bound far below ε is slow to compute, so the bracket starts at the central limit μ² = q² rounds (e^(1/z²) − 1).
    growth = math.exp(2 * log_ratio) / (mechanism.joining**2 * mechanism.rounds)
    estimate = math.log(mechanism.sensitivity) - math.log(math.log1p(growth)) / 2
    halving = math.log(2)
    halvings = max(1, math.ceil((unsampled - estimate) / halving))
    while halvings > 1 and excess(unsampled - (halvings - 1) * halving) >= 0:
        halvings -= 1
    while excess(unsampled - halvings * halving) < 0:
        halvings += 1
    bracket = unsampled - halvings * halving, unsampled - (halvings - 1) * halving
    log_noise = brentq(excess, *bracket, xtol=_NOISE_PRECISION)
    while excess(log_noise) > 0:
        log_noise += _NOISE_PRECISION
    return math.exp(log_noise)


def _unamplified(ratio: float, delta: float) -> float:
    """The exact ε, for the `ratio` μ of the sensitivity to the noise over all rounds (Balle and Wang 2018):

    δ = Φ(μ/2 − ε/μ) − e^ε Φ(−μ/2 − ε/μ)
    """
    from scipy.optimize import brentq
    from scipy.special import erfcx, ndtr

    def excess(tail: float) -> float:
        """In x = ε/μ − μ/2, and with the second term written so that nothing overflows."""
        return float(ndtr(-tail) - math.exp(-(tail**2) / 2) * erfcx((tail + ratio) / math.sqrt(2)) / 2 - delta)

    least = max(-ratio / 2, -40.0)
    return ratio * (brentq(excess, least, 40.0) + ratio / 2) if excess(least) > 0 else 0.0


def _amplified(mechanism: Mechanism, noise: float, error: float) -> float:
    """The upper bound of Gopi, Lee and Wutschitz 2021, or infinity where their accountant gives up."""
    from prv_accountant import PoissonSubsampledGaussianMechanism, PRVAccountant

    one_round = PoissonSubsampledGaussianMechanism(noise_multiplier=noise, sampling_probability=mechanism.joining)
    try:
        with warnings.catch_warnings(action="ignore"):
            accountant = PRVAccountant([one_round], error, mechanism.delta / 1000, [mechanism.rounds])
            upper = float(accountant.compute_epsilon(mechanism.delta, [mechanism.rounds])[2])
    except (RuntimeError, ValueError, OverflowError, MemoryError):
        return math.inf
    return max(upper, error) if math.isfinite(upper) else math.inf
