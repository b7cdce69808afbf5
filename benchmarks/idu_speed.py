"""Time and memory to train on KDDTrain+, against a 100-tree XGBoost. Each runs in its own process.

python -m benchmarks.idu_speed
"""

import tempfile
from pathlib import Path

from benchmarks.measure import print_table, run_python

_PROGRAM = """
import sys, time
from pathlib import Path
import numpy as np
from benchmarks.flows import nsl_kdd
from provgraph.classify.tags import map_tags

method, labels, out = sys.argv[1:]
flows = nsl_kdd("KDDTrain+")
X, y = flows.X, map_tags(flows.names, "nsl-kdd") if labels == "five" else flows.is_attack
if method == "XGBoost":
    from xgboost import XGBClassifier
    from provgraph.features.numeric import NumericEncoder
    model = XGBClassifier(n_estimators=100)
    X, y = NumericEncoder().fit_transform(X), np.unique(y, return_inverse=True)[1]
else:
    from provgraph.classify import IDUDetector
    model = IDUDetector()
start = time.perf_counter()
model.fit(X, y)
fitted = time.perf_counter()
model.predict(X)
Path(out).write_text(f"{fitted - start} {time.perf_counter() - fitted}")
"""


def main() -> None:
    rows = []
    for labels in ("five", "binary"):
        fits = []
        for method in ("XGBoost", "IDU-Detector"):
            with tempfile.TemporaryDirectory() as folder:
                out = Path(folder, "seconds")
                cost = run_python(_PROGRAM, method, labels, out)
                fit, predict = map(float, out.read_text().split())
            fits.append(fit)
            seconds = (f"{value:.2f}" for value in (fit, predict, cost.seconds))
            rows.append([method, labels, *seconds, f"{fit / fits[0]:.0f}", f"{cost.megabytes:.0f}"])
    print_table(["Method", "Labels", "Fit, s", "Predict, s", "Process, s", "Fit ratio", "MB"], rows)


if __name__ == "__main__":
    main()
