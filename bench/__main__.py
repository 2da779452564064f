"""The command line of the benchmarks."""

import argparse

from bench import (
    calibration,
    cubic,
    deep,
    error_bars,
    first_answers,
    fit,
    gradients,
    grids,
    groups,
    iterative,
    learn,
    line,
    losses,
    many_models,
    maps,
    matvec,
    neural,
    nystrom,
    optimization,
    primal,
    ridge,
    routes,
    series,
    spaces,
    step,
    tables,
)
from bench.harness import isolated, product_rate

BENCHMARKS = {
    "step": step.run,
    "step-kernels": step.run_kernels,
    "ridge": ridge.run,
    "learn": learn.run,
    "deep": deep.run,
    "deep-step": deep.run_step,
    "first-answers": first_answers.run,
    "many-fits": first_answers.run_many,
    "many-models": many_models.run,
    "optimization": optimization.run,
    "matvec": matvec.run,
    "nystrom": nystrom.run,
    "nystrom-cold": nystrom.run_cold,
    "logistic": losses.run_step,
    "logistic-nystrom": losses.run_nystrom,
    "calibration": calibration.run,
    "error-bars-small": error_bars.run_small,
    "error-bars-large": error_bars.run_large,
    "skew": error_bars.run_correction,
    "iterative": iterative.run,
    "primal": primal.run,
    "groups": groups.run,
    "line": line.run,
    "satellite": maps.run,
    "satellite-race": maps.run_race,
    "map-growth": maps.run_growth,
    "satellite-draws": maps.run_draws,
    "grids": grids.run,
    "stations": grids.run_stations,
    "routes": routes.run,
    "gradients": gradients.run,
    "force-field": gradients.run_force_field,
    "cubic": cubic.run,
    "spaces": spaces.run,
    "neural": neural.run,
    "neural-memory": neural.run_memory,
    "fit-small": fit.run_small,
    "fit-large": fit.run_large,
    "fit-tables": tables.run,
    "fit-series": series.run,
    "fit-covariates": series.run_covariates,
}
# Together these take under half an hour on two cores.
HEADLINE = "step", "matvec", "many-models", "nystrom-cold", "line", "first-answers", "learn"

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bench", description="jaxkern beside its peers.")
    choices = f"any of {', '.join(BENCHMARKS)}; by default {', '.join(HEADLINE)}"
    parser.add_argument("names", nargs="*", help=choices)
    parser.add_argument("--gpu-sizes", action="store_true", help="use sizes fit for a GPU")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    machine = isolated(product_rate)
    print(f"{machine.note}: {machine.value / 1e9:.0f} GFLOP/s in a float64 matrix product")
    for name in arguments.names or HEADLINE:
        BENCHMARKS[name](arguments.gpu_sizes, machine.value)
