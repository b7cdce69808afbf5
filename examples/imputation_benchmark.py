"""Hide a fifth of a log's cells, fill them with every imputer, and compare the errors.

    python examples/imputation_benchmark.py [LOG]

Without a log it generates a small synthetic one, and trains the networks only briefly.
"""

import sys
import tempfile
import time

import numpy as np

import provgraph as pg
from provgraph.features.encoding import NOT_APPLICABLE, label_encode
from provgraph.features.events import event_table
from provgraph.registry import IMPUTERS, create
from provgraph.synthetic import write_demo

# 1. One row per event.
if logs := sys.argv[1:]:
    events, settings = event_table(pg.read_trace(logs))[:20_000], {}
else:
    with tempfile.TemporaryDirectory() as folder:
        events = event_table(pg.read_trace(write_demo(folder, events=3_000).log))
    settings = {"epochs": 3}

# 2. The paper's protocol: label-encode, standardise, and hide cells at random.
codes = label_encode(events.astype("str").fillna(NOT_APPLICABLE))
truth = (codes - codes.mean()) / codes.std().replace(0, 1)
hidden = np.random.default_rng(0).random(truth.shape) < 0.2

# 3. The same gaps for every method; only hidden cells count.
print(f"{len(truth):,} events, {hidden.sum():,} hidden cells")
print(f"{'method':<8}{'MSE':>7}{'MAE':>7}{'seconds':>9}")
for method in IMPUTERS:
    imputer = create(IMPUTERS, method, **settings)
    start = time.perf_counter()
    errors = (imputer.fit_transform(truth.mask(hidden)) - truth).to_numpy()[hidden]
    seconds = time.perf_counter() - start
    print(f"{method:<8}{np.mean(errors**2):>7.3f}{np.mean(np.abs(errors)):>7.3f}{seconds:>9.1f}")
