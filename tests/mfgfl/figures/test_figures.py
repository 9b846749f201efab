"""What is drawn, read back from the figure and held to densities whose answers are known."""

import dataclasses
import functools
import itertools
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
from matplotlib.contour import ContourSet
from scipy.stats import norm

import mfgfl
from support import quadratic

STORED = Path(__file__).resolve().parents[2] / "stored" / "format_1"
KINDS = ["grid", "schedule", "comparison", "training", "baselines", "sweep"]


@functools.cache
def stored(kind):
    return mfgfl.load(STORED / f"{kind}.h5")


@functools.cache
def one_type():
    grid = {"bounds": [[-3, 3]], "points": 301, "saved_times": 11}
    return mfgfl.solve(mfgfl.Game(client=[quadratic("a", 0.0)], start={"std": 0.3}, dynamics={"noise": 0.5}, grid=grid))


def standing(density, policy):
    """A result whose density and policy are these functions of w at all times."""
    result = one_type()
    assert result.window_density is None
    w, masses = result.w1, density(result.w1) / density(result.w1).sum()
    fields = {"density": density(w), "policy": policy(w)}
    for mean, std, values in (("mean", "std", w), ("mean_rate", "rate_std", policy(w))):
        fields |= {mean: masses @ values, std: np.sqrt(masses @ (values - masses @ values) ** 2)}
    return dataclasses.replace(result, **{name: own + 0 * getattr(result, name) for name, own in fields.items()})


def two_peaks(w):
    return (norm.pdf(w, -1, 0.2) + norm.pdf(w, 1, 0.2)) / 2


def crossings(collection, time):
    """The heights at which a band's outline or a contour passes a time."""
    segments = [path.to_polygons(closed_only=False) for path in collection.get_paths()]
    points = [pair for lines in segments for line in lines for pair in itertools.pairwise(line)]
    return sorted((a[1] + b[1]) / 2 for a, b in points if (a[0] - time) * (b[0] - time) < 0)


def test_a_density_with_two_peaks_gets_a_band_around_each():
    (band,) = standing(two_peaks, np.ones_like).plot("density").axes[0].collections
    reach = 0.2 * norm.ppf(0.9)
    np.testing.assert_allclose(crossings(band, 0.55), [-1 - reach, -1 + reach, 1 - reach, 1 + reach], atol=0.01)


def test_the_contours_over_the_policy_hold_half_and_nine_tenths_of_the_clients():
    axes = standing(two_peaks, np.ones_like).plot("policy").axes[0]
    (contours,) = [drawn for drawn in axes.collections if isinstance(drawn, ContourSet)]
    expected = [peak + 0.2 * norm.ppf(level) for peak in (-1, 1) for level in (0.05, 0.25, 0.75, 0.95)]
    np.testing.assert_allclose(crossings(contours, 0.55), expected, atol=0.01)


def test_the_band_of_rates_is_their_quantiles_and_so_stays_in_the_box():
    # The mean of these rates is 0.42 and their deviation 0.59, so their difference is a negative rate.
    result = standing(functools.partial(norm.pdf, scale=0.5), lambda w: np.clip(2 * w, 0, 2))
    (band,) = result.plot("rates").axes[0].collections
    np.testing.assert_allclose(crossings(band, 0.55), [0, norm.ppf(0.9)], atol=0.005)


def test_just_after_an_averaging_all_clients_have_one_rate():
    game = mfgfl.Game(
        client=[quadratic("a", 1.0, gradient_noise=1), quadratic("b", -1.0, gradient_noise=1)],
        training={"rounds": 2, "local_steps": 10, "step": 0.05},
        dynamics={"aggregation": "rounds"},
    )
    axes = mfgfl.solve(game).plot("rates").axes[0]
    rounds, rates = axes.collections[0].get_paths()[0].vertices.T
    assert np.ptp(rates[np.isclose(rounds, 1)]) == 0 < np.ptp(rates[np.isclose(rounds, 1.5)])


@pytest.mark.parametrize("rate", [0.0, 2.0], ids=["darkest", "brightest"])
def test_lines_show_on_both_ends_of_the_colour_scale(rate):
    figure = standing(functools.partial(norm.pdf, scale=0.3), lambda w: np.where(w > -0.9, rate, 2 - rate)).plot(
        "policy"
    )
    figure.canvas.draw()
    brightness = np.asarray(figure.canvas.buffer_rgba())[::-1, :, :3] @ [0.299, 0.587, 0.114] / 255
    (x, low), (_, high) = figure.axes[0].transData.transform([(0.55, -0.8), (0.55, 0.8)]).astype(int)
    column = brightness[low:high, x]
    assert np.abs(column - np.median(column)).max() > 0.4


def test_the_value_function_is_drawn_on_a_scale_of_its_own_values():
    result = one_type()
    figure = dataclasses.replace(result, value=result.time[:, None, None] + 10 * result.w1).plot("value")
    mesh = figure.axes[0].collections[0]
    corners = mesh.get_coordinates()
    time, w = np.moveaxis((corners[1:, 1:] + corners[:-1, :-1]) / 2, -1, 0)
    np.testing.assert_allclose(mesh.get_array(), time + 10 * w, atol=1e-9)
    assert mesh.get_clim() == pytest.approx(((time + 10 * w).min(), (time + 10 * w).max()))
    assert figure.axes[1].get_ylabel() == "value"


def test_a_fixed_rates_colour_scale_shows_no_other_rate():
    figure = standing(two_peaks, lambda w: 0.5 + 1e-15 * w).plot("policy")
    assert figure.axes[1].get_yticks() == pytest.approx([0.5])


def test_a_figure_has_one_time_axis():
    result = stored("schedule")
    timed = [axes for axes in result.plot().axes if axes.get_xlabel() in ("time", "round")]
    assert len(timed) == 6
    assert {(axes.get_xlabel(), axes.get_xlim()) for axes in timed} == {("round", (0, result.rounds))}


@pytest.mark.parametrize("kind", KINDS)
def test_a_figure_takes_its_size_and_no_legend_lies_on_a_panel(kind):
    figure = stored(kind).plot(size=(7, 6))
    figure.draw_without_rendering()
    assert tuple(figure.get_size_inches()) == (7, 6)
    legends = [*figure.legends, *filter(None, (axes.get_legend() for axes in figure.axes))]
    assert legends
    assert not any(legend.get_window_extent().overlaps(axes.bbox) for legend in legends for axes in figure.axes)


def test_weights_are_chosen_by_name_in_the_order_given():
    plan, run = stored("schedule"), stored("training")
    panels = plan.plot("weights", weights=["x3", "intercept"]).axes
    assert [axes.get_ylabel() for axes in panels] == ["x3", "intercept"]
    np.testing.assert_array_equal(panels[0].lines[-1].get_ydata(), plan.server[:, 3])
    (line,) = run.plot("weights", weights="x2").axes[0].lines
    np.testing.assert_array_equal(line.get_ydata(), run.server[:, 2])


def test_a_sweep_shows_only_the_chosen_weight():
    game = mfgfl.Game(client=[quadratic("a", [1.0, 5.0])], training={"rounds": 1, "local_steps": 1})
    sweep = mfgfl.sweep(game, {"training.step": [0.1, 0.2]}, verb="train", workers=1)
    (axes,) = sweep.plot("final_server", weights="w2").axes
    (line,) = axes.lines
    np.testing.assert_allclose(line.get_ydata(), [0.5, 1.0])
    assert "w2" in axes.get_title("left")


def test_the_command_takes_a_size_and_weights(cli):
    assert (
        cli("plot", STORED / "schedule.h5", "--kind", "weights", "--weight", "x3", "--size", 4, 3, "-o", "a.png").status
        == 0
    )
    assert matplotlib.image.imread("a.png").shape[:2] == (3 * 120, 4 * 120)
    assert "no weight 'x9'" in cli("plot", STORED / "schedule.h5", "--weight", "x9", "-o", "a.png").err


@pytest.mark.parametrize(
    ("kind", "choices", "message"),
    [
        ("schedule", {"weights": ["intercep"]}, "Did you mean 'intercept'"),
        ("schedule", {"weights": [0]}, "should be names"),
        ("schedule", {"weights": []}, "should be names"),
        ("baselines", {"weights": "x1"}, "shows no weights"),
        ("sweep", {"kind": "cost", "weights": "w1"}, "shows no weights"),
        *(("grid", {"size": size}, "inches") for size in (5, (5,), (800, 600), (0, 3), (np.nan, 3), "55")),
    ],
)
def test_a_bad_choice_is_refused(kind, choices, message):
    with pytest.raises(mfgfl.InputError, match=message):
        stored(kind).plot(**choices)


def test_the_map_of_two_weights_peaks_at_the_clouds_mean():
    result = mfgfl.solve(mfgfl.load_game("two_weights"))
    mesh = result.plot("map").axes[4].collections[0]
    row, column = np.unravel_index(mesh.get_array().argmax(), mesh.get_array().shape)
    peak = mesh.get_coordinates()[row : row + 2, column : column + 2].mean(axis=(0, 1))
    assert np.all(np.abs(peak - result.final_mean[0]) < result.final_std[0])
