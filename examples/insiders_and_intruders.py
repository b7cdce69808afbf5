"""IDU-Detector's joint task: learn from one synthetic organisation, and classify another.

python examples/insiders_and_intruders.py
"""

import tempfile
from pathlib import Path

import provgraph as pg
from provgraph.classify import IDUDetector, class_metrics, joint_classes
from provgraph.features.user_activity import cert_activity
from provgraph.features.user_windows import joint_features
from provgraph.synthetic.organisation import read_insiders, write_organisation
from provgraph.tables import read_table


def joint_task(folder, seed):
    write_organisation(folder, seed=seed)
    X = joint_features(cert_activity(folder), read_table(folder / "network.csv"), window="1D")
    insider = X.index.droplevel("record").isin(read_insiders(folder))
    return X, joint_classes(X.pop("label"), insider)


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    pg.save_model(IDUDetector().fit(*joint_task(folder / "known", seed=0)), folder / "model")
    X, truth = joint_task(folder / "new", seed=1)
    predicted = pg.load_model(folder / "model").predict(X)

print(f"{len(X):,} synthetic rows of network records and behaviour, {X.shape[1]} columns\n")
print(class_metrics(truth, predicted).to_string(float_format="%.3f"))
