"""What is drawn is what the model says."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import jaxkern as jk
from jaxkern._model.history import History
from jaxkern._parameters.stored import replace

X = np.linspace(0, 3, 8)
Y = np.sin(2 * X) + X
FRAME = pd.DataFrame({"a": X, "b": np.cos(3 * X), "c": X**2})


def lines(ax):
    assert ax.get_xlabel() and ax.get_ylabel() and ax.get_legend()
    return {line.get_label(): line.get_xydata().T for line in ax.lines}


def test_curve_band_and_data():
    weights = np.arange(8.0)
    model = jk.ridge(jk.gaussian(), X, Y, 0.1, weights=weights, mean=jax.numpy.cos)
    ax = plt.subplots()[1]
    assert jk.plot.model(model, [-1, 5], ax=ax) is ax
    grid, curve = lines(ax)["model"]
    assert (grid[0], grid[-1]) == (-1, 5)
    np.testing.assert_allclose(curve, model.predict(grid))
    np.testing.assert_allclose(lines(ax)["data"], [X[1:], Y[1:]], atol=1e-14)
    outline = ax.collections[0].get_paths()[0].vertices
    upper = [outline[outline[:, 0] == x, 1].max() for x in grid]
    np.testing.assert_allclose(upper, curve + 2 * np.sqrt(model.variance(grid)))
    np.testing.assert_allclose(
        lines(jk.plot.model(model, [1, 2], [3, 4]))["data"], [[1, 2], [3, 4]]
    )


def test_long_series_is_resolved_and_a_zoom_drops_what_is_outside():
    x = np.arange(0, 600, 0.4)
    model = jk.ridge(jk.from_features(jax.numpy.sin), 2 * np.pi * x, np.sin(2 * np.pi * x), 1e-6)
    assert np.sum(np.diff(lines(jk.plot.model(model))["model"][1] > 0)) > 1190
    ax = jk.plot.model(model, [0, 9], label="first", ax=jk.plot.model(model, [0, 9]))
    assert lines(ax)["data"].shape == (2, 4)
    assert ax.get_legend_handles_labels()[1] == ["model", "two deviations", "data", "first"]


def test_only_values_show_as_data():
    rows = jk.stack(jk.at(X[:3], lambda u, x: jax.grad(u)(x)), X[3:])
    drawn = lines(jk.plot.model(jk.ridge(jk.gaussian(), rows, Y, 0.1)))
    np.testing.assert_allclose(drawn["data"], [X[3:], Y[3:]])
    assert drawn["model"][0, 0] == 0


def test_components_add_up():
    model = jk.ridge(jk.gaussian() + jk.linear(), X, Y, 0.1, mean=2.0)
    drawn = lines(jk.plot.components(model))
    (grid, smooth), (_, straight) = drawn["gaussian(1)"], drawn["linear()"]
    np.testing.assert_allclose(smooth + straight + 2, model.predict(grid), atol=1e-12)
    np.testing.assert_allclose(np.diff(straight, 2), 0, atol=1e-12)


def test_slices_of_a_frame_with_two_outputs():
    model = jk.ridge(jk.linear(), FRAME, FRAME[["b", "c"]], 1e-12)
    drawn = lines(ax := jk.plot.model(model, column="c"))
    np.testing.assert_allclose(drawn["output 1"][1], drawn["output 1"][0], atol=1e-9)
    np.testing.assert_allclose(drawn["output 0"][1], FRAME["b"].median(), atol=1e-9)
    assert ax.get_xlabel().startswith("c (")
    assert lines(jk.plot.model(model, [-7, 7], column="c"))["output 0"][0, 0] == -7

    ax = jk.plot.field(model, FRAME[["c", "b", "a"]], columns=["c", 0], output=1)
    assert (ax.get_xlim(), ax.get_ylim(), ax.get_ylabel()) == ((0, 9), (0, 3), "a")
    assert ax.collections[0].zmax == pytest.approx(9)
    for wrong in {}, {"columns": [0, -3]}, {"columns": ["a", "z"]}:
        with pytest.raises(jk.InputError, match="columns= must choose"):
            jk.plot.field(model, **wrong)
    with pytest.raises(jk.InputError, match="2 outputs"):
        jk.plot.field(model, columns=[0, 1])


def test_field_of_a_deviation_a_function_and_a_classifier():
    corners = [[0, 0], [4, 1]]
    model = jk.ridge(jk.linear(), corners, [0.0, 1.0], 1.0)
    ax = jk.plot.field(model, deviation=True)
    assert ax.figure.axes[1].get_ylabel() == "standard deviation"
    assert ax.collections[0].zmax == pytest.approx(np.sqrt(model.variance([[4, 0]])[0]))
    assert jk.plot.field(lambda p: p[0] - p[1], corners).collections[0].zmin == -1

    classifier = jk.classify(jk.gaussian(), corners, ["near", "far"], steps=1)
    ax = jk.plot.field(classifier)
    assert [text.get_text() for text in ax.get_legend().texts] == ["far", "near"]
    assert [c.get_paths()[0].contains_point((0.1, 0.1)) for c in ax.collections] == [False, True]
    drawn = lines(jk.plot.model(classifier, column=0))
    np.testing.assert_allclose(drawn["far"][1] + drawn["near"][1], 1)


def test_history():
    model = jk.ridge(jk.gaussian(), X, Y, 0.1)
    with pytest.raises(jk.InputError, match="no history"):
        jk.plot.history(model)
    for values, scale in ([3.0, -1.0, 2.0], "linear"), ([1.0, 1e-9, 1e-3], "log"):
        drawn = lines(ax := jk.plot.history(replace(model, _history=History.of(values, float))))
        assert drawn["each step"][1].tolist() == values and ax.get_yscale() == scale
        assert drawn[f"best: {values[1]:g}"].tolist() == [[1], [values[1]]]


def test_what_cannot_be_drawn_leaves_no_figure():
    text = jk.Function(jk.strings.spectrum(1), jk.strings.encode(["a"]), [1.0])
    nodes = jk.Function(jk.graphs.diffusion(1 - np.eye(2)), [0, 1], [1.0, 2.0])
    for thing, reason in (text, "no axis"), (jk.gaussian(), "needs a model"), (nodes, "even grid"):
        with pytest.raises(jk.InputError, match=reason):
            jk.plot.model(thing)
    assert not plt.get_fignums()
