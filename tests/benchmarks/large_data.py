"""Tall, sparse, wide and lazy data: python -m tests.benchmarks.large_data"""

import resource
import time
import tracemalloc
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
from dask.distributed import Client, LocalCluster
from sklearn.linear_model import Ridge

import robustgames as rg
from tests.benchmarks.harness import print_header, run_benchmark, sample_correlated_data
from tests.benchmarks.regression import ATTACK


def solve_game(X, y):
    return rg.RegressionGame(X, y, y + 1, **ATTACK).solve()


def measure_extra_memory(X, y):
    tracemalloc.start()
    solve_game(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:,.0f} MB"


def measure_tall_data():
    X, y, _ = sample_correlated_data(1_000_000, 50)
    duplicated = X.copy()
    duplicated[:, 0] = duplicated[:, 1]
    for name, rows, target in [
        ("", X, "0.67×"),
        (", a frame", pd.DataFrame(X), ""),
        (", offset by 1e8", X + 1e8, ""),
        (", dependent columns", duplicated, ""),
    ]:
        run_benchmark(
            f"1,000,000×50{name}",
            "`X.T @ X`",
            partial(solve_game, rows, y),
            lambda: X.T @ X,
            target,
        )
    return f"1,000,000×50 (400 MB): {measure_extra_memory(X, y)}"


def measure_sparse_data():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((1_000_000, 1000), density=0.01, rng=rng, format="csr")
    y = X @ rng.standard_normal(1000) + rng.standard_normal(1_000_000)
    run_benchmark(
        "1,000,000×1,000, 1% nonzero",
        "`X.T @ X`",
        partial(solve_game, X, y),
        lambda: X.T @ X,
        "0.5×",
    )
    return f"1,000,000×1,000, 1% nonzero (120 MB): {measure_extra_memory(X, y)}"


def measure_wide_data():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((200, 50_000)), rng.standard_normal(200)
    run_benchmark(
        "200×50,000", "`Ridge.fit`", partial(solve_game, X, y), lambda: Ridge().fit(X, y), ""
    )
    return f"200×50,000 (80 MB): {measure_extra_memory(X, y)}"


def get_peak_gibibytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure_dask_data():
    X = da.random.default_rng(0).standard_normal((100_000_000, 20), chunks=(500_000, 20))
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        started = time.perf_counter()
        solve_game(X, X @ np.arange(20.0) / 20 + da.sin(X[:, 0]))
        seconds = time.perf_counter() - started
        peak = get_peak_gibibytes() + sum(client.run(get_peak_gibibytes).values())
    return f"100,000,000×20 on Dask (16 GB): {peak:.2f} GiB over all processes, {seconds:.0f} s"


if __name__ == "__main__":
    # A process's peak never falls, so this comes before the large arrays.
    dask_result = measure_dask_data()
    print_header()
    print(
        "\nPeak memory beyond the data:",
        measure_tall_data(),
        measure_sparse_data(),
        measure_wide_data(),
        dask_result,
        sep="\n",
    )
