"""The joint task on synthetic organisations: train on one, test on another, for each seed.

python -m benchmarks.idu_joint [--runs 5]
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.idu import Results, print_classes, print_runs, xgboost_predictions
from provgraph.classify import IDUDetector, class_metrics, joint_classes
from provgraph.features.user_activity import cert_activity
from provgraph.features.user_windows import joint_features
from provgraph.synthetic.organisation import read_insiders, write_organisation
from provgraph.tables import read_table

# The seeds below this were seen in development.
FIRST_SEED = 100


def joint_task(seed: int) -> tuple[pd.DataFrame, np.ndarray, pd.Index]:
    """Return an organisation's rows, their classes, and the columns of its network records."""
    with tempfile.TemporaryDirectory() as folder:
        write_organisation(folder, users=120, days=40, seed=seed)
        records = read_table(Path(folder, "network.csv"))
        X = joint_features(cert_activity(folder), records)
        y = joint_classes(X.pop("label"), X.index.droplevel("record").isin(read_insiders(folder)))
    return X, y, X.columns.intersection(records.columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    results: Results = defaultdict(list)
    per_class = []
    for run in range(parser.parse_args().runs):
        X, y, network = joint_task(FIRST_SEED + 2 * run)
        X_test, truth, _ = joint_task(FIRST_SEED + 2 * run + 1)
        tables = {"IDU-Detector": X, "Network alone": X[network]}
        tables["Behaviour alone"] = X.drop(columns=network)
        predictions = {
            method: IDUDetector(random_state=run).fit(table, y).predict(X_test)
            for method, table in tables.items()
        }
        predictions["XGBoost"] = xgboost_predictions(X, y, X_test)
        for method, predicted in predictions.items():
            f1 = class_metrics(truth, predicted)["f1"].add_prefix("F1, ")
            results[method].append({"Accuracy": (predicted == truth).mean(), **f1})
        per_class.append(class_metrics(truth, predictions["IDU-Detector"]))
    print_runs(results)
    print()
    print_classes(per_class)


if __name__ == "__main__":
    main()
