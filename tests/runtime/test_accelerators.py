"""The limits and the sizes that only a GPU or a TPU has, tried on an imitation of one."""

import jax
import numpy as np
import pytest
import scipy.spatial

import jaxkern as jk
from jaxkern._runtime.device import Device, imitating, in_float64
from jaxkern.objectives import negative_log_likelihood
from tests.truth import close, noisy_table

pytestmark = pytest.mark.end_to_end

T4 = Device("gpu", 11.8e9)


def shape(*sizes):
    return jax.ShapeDtypeStruct(sizes, np.float32)


@pytest.mark.parametrize("platform, most", [("gpu", 46_340), ("tpu", 4000)])
def test_the_default_is_dense_only_as_far_as_it_is_known_to_work(platform, most):
    def solver(n):
        ridge = lambda X, y: jk.ridge(jk.gaussian(), X, y, 0.1)
        return type(jax.eval_shape(ridge, shape(n, 2), shape(n)).solver)

    with imitating(Device(platform, 1.4e11)):
        assert solver(most) is jk.solvers.Cholesky
        assert solver(most + 1) is jk.solvers.ConjugateGradient


def test_a_tpu_refuses_a_large_eigendecomposition():
    with imitating(Device("tpu", 16e9)), pytest.raises(jk.InputError, match="TPU the limit"):
        jk.penalty_path(jk.gaussian(), np.arange(4001), np.arange(4001), [0.1])


def test_float64_leaves_a_tpu_for_the_cpu(x64_off):
    with imitating(Device("tpu", 16e9)), in_float64():
        assert jax.default_device.value == "cpu" and jax.numpy.ones(1).dtype == np.float64
    with imitating(T4), in_float64():
        assert jax.default_device.value is None


@pytest.mark.halved
@pytest.mark.parametrize("loss, q", [(jk.losses.softmax(), 3), (jk.losses.student_t(), 1)])
def test_a_step_under_a_loss_is_refused_unless_it_fits(loss, q):
    options = {"loss": loss, "solver": jk.solvers.Cholesky()}
    step = lambda k, X, y: jax.grad(negative_log_likelihood)(k, X, y, 1.0, **options)
    arguments = jk.gaussian(), shape(3000, 2), shape(3000, q)
    needed = jax.jit(step).lower(*arguments).compile().memory_analysis().temp_size_in_bytes
    with imitating(Device("cpu", needed)), pytest.raises(jk.InputError, match="3,000 rows"):
        jax.eval_shape(step, *arguments)


def test_wide_distances_and_their_gradient():
    X, v = noisy_table(150, 130)
    product = lambda scale: jk.matvec(jk.matern(0.5, scale), X, X, v)
    distances = scipy.spatial.distance.cdist(X, X) / 9
    with imitating(Device("gpu", 4e6)):
        value, slope = product(9.0), jax.jit(jax.grad(lambda scale: product(scale) @ v))(9.0)
    close(value, np.exp(-distances) @ v)
    close(slope, v @ (np.exp(-distances) * distances / 9) @ v)


def test_variances_come_in_blocks_that_suit_the_device():
    def temporary_bytes(device):
        with imitating(device):
            ridge = lambda X, y: jk.ridge(jk.gaussian(), X, y, 0.1)
            model = jax.eval_shape(ridge, shape(2000), shape(2000))
            program = jax.jit(lambda model, Z: model.variance(Z)).lower(model, shape(50_000))
        return program.compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(Device("gpu", 1e9)) < temporary_bytes(T4) / 2 < T4.bytes / 20


class OnAnotherDevice:
    """As a CuPy array or a CUDA tensor is."""

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack__(self):
        raise NotImplementedError


@pytest.mark.parametrize(
    "call",
    [
        lambda foreign: jk.gram(jk.gaussian(), foreign),
        lambda foreign: jk.ridge(jk.gaussian(), [0, 1], foreign, 0.1),
        lambda foreign: jk.ridge(jk.gaussian(), [0, 1], foreign, 0.1, weights=[1, 2]),
        lambda foreign: jk.fit(foreign, [0, 1]),
        lambda foreign: jk.classify(None, [0, 1], foreign),
    ],
)
def test_an_array_of_another_library_names_its_conversion(call):
    with pytest.raises(jk.InputError, match="from_dlpack"):
        call(OnAnotherDevice())
