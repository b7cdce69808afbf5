"""Rank the processes of a synthetic log, read the reasons, and try again with a normal period."""

import provgraph as pg
from provgraph.synthetic import write_demo

demo = write_demo("today", attack="cron-trojan")
graph = pg.read_trace(demo.log)
planted = pg.read_labels(demo.labels).attacks

ranking = pg.rank(graph)
for process in ranking.head(3).itertuples():
    print(f"{process.rank}. {process.name} ({process.score:.2f})")
    for reason in process.reasons.split(" | "):
        print(f"     {reason}")
print("\nThe planted processes rank", ranking["rank"][ranking["id"].isin(planted)].tolist())

# A day without an attack shows that installing and building software is usual on this host.
normal = pg.read_trace(write_demo("yesterday", seed=1, attack=None).log)
pg.save_model(pg.Baseline(normal), "normal.model")
ranking = pg.rank(graph, baseline=pg.load_model("normal.model"))
print("With a baseline they rank ", ranking["rank"][ranking["id"].isin(planted)].tolist())
