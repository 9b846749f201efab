"""Answers derived without the package."""

from types import SimpleNamespace

import numpy as np
from scipy.integrate import quad, solve_ivp
from scipy.linalg import expm


def linear_quadratic(objective, feedback):
    """The game of cases/linear_quadratic.toml: dw = (Λ + κ (w̄ − w)) dt + σ dW.

    The mean x and a client's offset y from it separate. The mean obeys x' = −p and −p' = x − 1 − κ p, where a
    planner drops κ p, knowing that w̄ follows. The offset has the Riccati equation −P' = 2 − 2 κ P − P².
    """
    consensus, noise, start, start_variance = 0.5, 0.5, -0.5, 0.09
    system = np.array([[0.0, -1.0], [-1.0, consensus if objective == "nash" else 0.0]])
    end_condition = np.array([-2.0, 1.0]) @ expm(system)
    first = np.array([start - 1, -end_condition[0] * (start - 1) / end_condition[1]])
    last = expm(system) @ first
    mean_cost = quad(lambda t: 0.5 * np.sum((expm(system * t) @ first) ** 2), 0, 1)[0] + last[0] ** 2

    precise = {"dense_output": True, "rtol": 1e-11, "atol": 1e-13}
    riccati = solve_ivp(lambda t, p: -(2 - 2 * consensus * p - feedback * p**2), (1, 0), [2.0], **precise).sol
    gain = lambda t: feedback * riccati(t)[0]  # noqa: E731
    variance = solve_ivp(lambda t, v: noise**2 - 2 * (consensus + gain(t)) * v, (0, 1), [start_variance], **precise)
    offset_cost = 0.5 * riccati(0)[0] * start_variance + 0.5 * noise**2 * quad(lambda t: riccati(t)[0], 0, 1)[0]
    return SimpleNamespace(
        cost=mean_cost + offset_cost,
        final_mean=last[0] + 1,
        final_std=np.sqrt(variance.y[0, -1]),
        mean_rate=lambda t: -(expm(system * t) @ first)[1],
        gain=gain,
    )


def ornstein_uhlenbeck(shares, centers, curvatures, rate, coupling, consensus, variance_rate, mean, std, time):
    """Each type's mean and standard deviation in one weight at a fixed rate."""
    shares, centers, curvatures = map(np.array, (shares, centers, curvatures))

    def velocity(_, means):
        gradients = curvatures * (means - centers)
        return -(rate * gradients + coupling * shares @ gradients + consensus * (means - shares @ means))

    means = solve_ivp(velocity, (0, time), np.full(shares.size, float(mean)), rtol=1e-11, atol=1e-13).y[:, -1]
    pull = rate * curvatures + consensus
    stationary = variance_rate / (2 * pull)
    return means, np.sqrt(stationary + (std**2 - stationary) * np.exp(-2 * pull * time))


def sgd_rounds(shares, centers_at, curvatures, rates, steps, step, proximal=0.0, noise=0.0, gradient_noise=0.0):
    """Means and variances (step, type) of FedAvg on one-weight quadratics from 0, before each averaging.

    `rates` is (round, type), and `centers_at` gives the types' optima at a step.
    """
    shares, curvatures = np.array(shares), np.array(curvatures)
    mean, variance = np.zeros((2, shares.size))
    means, variances = [], []
    for index, rate in enumerate(np.asarray(rates, dtype=float)):
        anchor = shares @ mean
        mean, variance = np.full(shares.size, anchor), 0 * variance
        for local in range(steps):
            gradient = curvatures * (mean - centers_at(index * steps + local)) + proximal * (mean - anchor)
            mean = mean - step * rate * gradient
            shrink = 1 - step * rate * (curvatures + proximal)
            variance = shrink**2 * variance + step * (noise**2 + (rate * gradient_noise) ** 2)
            means.append(mean)
            variances.append(variance)
    return np.array(means), np.array(variances)
