"""IDU-Detector on a provenance graph: which account was in an intruder's hands, and when?

    python examples/idu_provenance.py

It learns from eight synthetic host logs with planted attacks, and classifies four others.
"""

import tempfile

import pandas as pd

import provgraph as pg
from provgraph.classify import IDUDetector, class_metrics
from provgraph.features.user_activity import graph_activity
from provgraph.features.user_windows import user_behaviour
from provgraph.labels import read_labels
from provgraph.synthetic import write_demo

WINDOW = "5min"


def labelled_windows(seeds):
    """Return the behaviour of each user and window, and whether an attack process acted in it."""
    logs = {}
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            attack = ("dropper", "stolen-login")[seed % 2]
            demo = write_demo(folder, events=4000, seed=seed, attack=attack)
            activity, labels = graph_activity(pg.read_trace(demo.log)), read_labels(demo.labels)
        behaviour = user_behaviour(activity, WINDOW)
        attacks = activity[labels.truth(activity["process"])[0]]
        attacked = behaviour.index.isin(user_behaviour(attacks, WINDOW).index)
        logs[seed] = behaviour.assign(truth=["intruder" if a else "normal user" for a in attacked])
    X = pd.concat(logs, names=["log"])
    return X, X.pop("truth")


model = IDUDetector().fit(*labelled_windows(range(8)))
X, truth = labelled_windows(range(8, 12))
print(class_metrics(truth, model.predict(X)).to_string(float_format="%.3f"))

probabilities = pd.DataFrame(model.predict_proba(X), X.index, model.classes_)
top = probabilities[["intruder"]].assign(truth=truth).nlargest(10, "intruder")
print(f"\nThe most suspicious of {len(X)} windows:\n\n{top.to_string(float_format='%.2f')}")
