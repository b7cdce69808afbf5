"""Triage the events of a provenance graph: each program run or connection counts as an alert.

The logs are synthetic. Two labelled days train the screener, and later days are screened.
"""

import pandas as pd

import provgraph as pg
from provgraph.adapt import PACT
from provgraph.synthetic import ATTACKS, write_demo


def alerts_of(day: int, attack: str) -> pd.DataFrame:
    demo = write_demo(f"day{day}", events=4_000, seed=day, attack=attack)
    graph = pg.read_trace(demo.log)
    events = graph.event_frame(["time", "type", "subject", "program", "path", "user"])
    events = events[events["type"].isin(["EVENT_EXECUTE", "EVENT_CONNECT", "EVENT_UNLINK"])]
    actors = events.pop("subject").to_numpy()
    return events.assign(
        time=events["time"] + pd.Timedelta(days=day),
        parent=graph.nodes["name"].reindex(graph.parents[actors]).to_numpy(),
        attack=pg.read_labels(demo.labels).truth(graph.nodes["id"].iloc[actors])[0],
    )


attacks = list(ATTACKS)
days = [alerts_of(day, attacks[day % 2]) for day in range(5)]
alerts = pd.concat(days, ignore_index=True)
is_attack = alerts.pop("attack").to_numpy()
known = len(days[0]) + len(days[1])

for name, model in {"frozen": PACT(trigger="never"), "PACT": PACT()}.items():
    model.fit(alerts[:known], is_attack[:known])
    decisions = model.screen(alerts[known:], analyst=lambda rows: is_attack[rows])
    raised, truth = decisions["alert"].to_numpy(), is_attack[known:]
    print(
        f"{name}: {raised[truth].sum()} of {truth.sum()} attack events, "
        f"{raised[~truth].sum()} false alarms among {(~truth).sum()}, "
        f"{decisions['asked'].sum()} questions"
    )
