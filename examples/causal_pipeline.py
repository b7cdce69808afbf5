"""The causal pipeline step by step, on a synthetic log with a planted attack.

    python examples/causal_pipeline.py [--events 5000] [--attack dropper]

`provgraph.workflows.causal.causal_scores(graph)` does steps 2 to 6 in one call.
"""

import argparse
import tempfile

import provgraph as pg
from provgraph.features.behaviours import event_behaviours
from provgraph.features.events import event_table
from provgraph.impute import CausalImputer
from provgraph.labels import read_labels
from provgraph.metrics import average_precision
from provgraph.synthetic import ATTACKS, write_demo
from provgraph.workflows import causal

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--events", type=int, default=5000)
parser.add_argument("--attack", choices=ATTACKS, default="dropper")
options = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    demo = write_demo(folder, events=options.events, attack=options.attack)
    graph, labels = pg.read_trace(demo.log), read_labels(demo.labels)
print(f"1. Read {graph}")

table = event_table(graph)
# Fewer epochs than the default, to keep the example quick.
imputer = CausalImputer(epochs=2).fit(table)
filled = imputer.transform(table)
print(f"2. Imputed {imputer.imputed_mask(table).sum().sum():,} cells")

behaviours = event_behaviours(graph, filled)
print(f"3. Grouped the events into {len(behaviours.features):,} behaviours")

odds = causal.flag_odds(behaviours)
flagged = odds >= 1
print(f"4. The Isolation Forest flags {flagged.sum():,} of them")

model = causal.fit_classifier(behaviours, causal.training_targets(graph, behaviours, odds))
log_odds = causal.log_odds(model, behaviours)
print(f"5. The residual DNN agrees with it on {((log_odds >= 0) == flagged).mean():.1%}")

scores = causal.roll_up(graph, behaviours, log_odds)
processes = graph.nodes.assign(score=scores).iloc[graph.rows_of_kind("process")]
# The labels only judge the result; no step has seen them.
processes["attack"] = labels.truth(processes["id"])[0]
print("6. The most suspicious processes:\n")
top = processes.nlargest(10, "score")[["score", "attack", "name", "command_line"]]
print(top.to_string(index=False, float_format="%.2f", na_rep="", max_colwidth=60))
precision = average_precision(processes["attack"], processes["score"])
print(f"\nAverage precision {precision:.2f}; attacks are {processes['attack'].mean():.1%} of all")
