"""scikit-learn's own checks, with none waived. x64 is off, as it is by default."""

import pytest
from sklearn.utils.estimator_checks import check_estimator

import jaxkern as jk
from jaxkern.sklearn import KernelClassifier, KernelFeatures, KernelRegressor

pytestmark = pytest.mark.end_to_end

slow = lambda estimator: pytest.param(estimator, marks=pytest.mark.slow)
# Some checks fit random targets, and some fit exact copies of a few rows. `learn` is right to warn.
warns = lambda estimator: pytest.param(
    estimator,
    marks=[
        pytest.mark.slow,
        pytest.mark.filterwarnings("ignore:The learned model explains y no better than pure noise"),
        pytest.mark.filterwarnings("ignore:The penalty fell to the level of rounding, and X has"),
    ],
)


@pytest.mark.halved
@pytest.mark.parametrize(
    "estimator",
    [
        KernelRegressor(),
        KernelClassifier(penalty=0.1),
        KernelFeatures(),
        slow(KernelClassifier()),  # Newton's method compiles for each shape of the checks.
        warns(KernelRegressor(1.0 * jk.matern(2.5))),
        warns(KernelRegressor(learn=False)),
        slow(KernelClassifier(jk.gaussian(), penalty=0.1, learn=False)),
        slow(KernelFeatures(jk.laplace(), method="fourier")),
    ],
    ids=lambda estimator: " ".join(repr(estimator).split()),
)
def test_check_estimator(estimator, x64_off):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    skipped = {r["check_name"] for r in results if r["status"] == "skipped"}
    assert not failed
    # scikit-learn skips that one by itself, unless SciPy was imported with SCIPY_ARRAY_API=1.
    assert len(results) > 40 and skipped <= {"check_array_api_input"}
