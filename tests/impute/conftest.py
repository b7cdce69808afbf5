import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def log():
    """Interleaved processes, each with its own program; each file has its own path and size."""
    rng = np.random.default_rng(0)
    process, file = rng.integers(25, size=1500), rng.integers(80, size=1500)
    return pd.DataFrame(
        {
            "process": [f"p{n}" for n in process],
            "program": [f"bin{n}" for n in rng.permutation(25)[process]],
            "file": pd.Categorical([f"f{n}" for n in file]),
            "size": pd.array(rng.integers(10_000, size=80)[file], dtype="Int64"),
            "time": pd.array(1523628000000000001 + 1001 * np.arange(1500), dtype="Int64"),
        }
    )


@pytest.fixture(scope="session")
def hidden(log):
    return np.random.default_rng(1).random(log.shape) < 0.1


@pytest.fixture(scope="session")
def gaussian():
    """Rows of two factors, their gappy form, and the exact conditional means of the gaps."""
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(2, 6))
    covariance = loadings.T @ loadings + 0.1 * np.eye(6)
    covariance /= np.sqrt(np.outer(*[covariance.diagonal()] * 2))
    truth = rng.multivariate_normal(np.zeros(6), covariance, 1500)
    gaps = rng.random(truth.shape) < 0.15
    best = truth.copy()
    for row, gap in zip(best, gaps, strict=True):
        row[gap] = covariance[gap][:, ~gap] @ np.linalg.solve(covariance[~gap][:, ~gap], row[~gap])
    return truth, np.where(gaps, np.nan, truth), best
