"""Train GANomaly on the processes of a clean day, and score those of a day with an attack.

The logs are synthetic. A process is its name, its parent's name and its counts of events.
"""

import pandas as pd

import provgraph as pg
from provgraph.detect import GANomaly
from provgraph.explain.monitoring import shapley_values
from provgraph.graph.schema import EVENT_TYPES
from provgraph.metrics import roc_auc
from provgraph.synthetic import Demo, write_demo


def processes_of(demo: Demo) -> pd.DataFrame:
    graph = pg.read_trace(demo.log)
    rows, nodes = graph.rows_of_kind("process"), graph.nodes
    events = graph.event_frame(["subject", "type"])
    counts = pd.crosstab(events["subject"], events["type"])
    table = counts.reindex(index=rows, columns=EVENT_TYPES, fill_value=0)
    table["name"] = nodes["name"]
    table["parent"] = nodes["name"].reindex(graph.parents[rows]).to_numpy()
    return table.set_axis(nodes["id"].iloc[rows])


clean = processes_of(write_demo("clean", events=12_000, seed=1, attack=None))
model = GANomaly(epochs=40, members=4).fit(clean)

demo = write_demo("attacked", events=6_000, seed=2)
processes = processes_of(demo)
is_attack, _ = pg.read_labels(demo.labels).truth(processes.index)
scores, alerts = model.anomaly_score(processes), model.predict(processes)
print(
    f"ROC AUC {roc_auc(is_attack, scores):.2f}; alerts on {alerts[is_attack].sum()} of "
    f"{is_attack.sum()} attack processes "
    f"and {alerts[~is_attack].sum()} of {(~is_attack).sum()} others"
)

top = processes.iloc[(-scores).argsort()[:3]]
for key, shares in shapley_values(model, top).iterrows():
    print(f"{top.at[key, 'name']}: raised most by {', '.join(shares.nlargest(3).index)}")
