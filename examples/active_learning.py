"""Find a planted attack by answering questions: with a hunt, and with ALADAEN on one view.

The log is synthetic, and its label file answers in the analyst's place.
"""

import numpy as np

import provgraph as pg
from provgraph.adapt import ALADAEN, Hunt
from provgraph.detect import AVF
from provgraph.labels import read_labels
from provgraph.metrics import ndcg
from provgraph.synthetic import write_demo

QUESTIONS = 12

demo = write_demo("demo", events=6_000)
graph, labels = pg.read_trace(demo.log), read_labels(demo.labels)
view = pg.process_views(graph).joined
is_attack, _ = labels.truth(view.ids)
print(f"{len(view.ids)} processes, of which {is_attack.sum()} are the attack")

# A hunt starts from any score per process. AVF is a weak start, which leaves much to learn.
hunt = Hunt(graph, prior=AVF().fit(view).anomaly_score(view))
before = ndcg(is_attack, hunt.scores())
for _ in range(QUESTIONS):
    process = hunt.ask()
    hunt.tell({process: hunt.answer_from(labels, process)})
print(
    f"Hunt: nDCG {before:.2f}, and {ndcg(is_attack, hunt.scores()):.2f} after {QUESTIONS} answers"
)

# ALADAEN is an estimator: it asks about rows, here four at a time, and can be saved in between.
model = ALADAEN().fit(view)
before = ndcg(is_attack, model.anomaly_score(view))
holds_attack = np.bincount(model.groups_, is_attack) > 0
for _ in range(QUESTIONS // 4):
    rows = model.ask(4)
    pg.save_model(model.tell(rows, holds_attack[model.groups_[rows]]), "aladaen.model")
after = ndcg(is_attack, pg.load_model("aladaen.model").anomaly_score(view))
print(f"ALADAEN: nDCG {before:.2f}, and {after:.2f} after {QUESTIONS} answers")
