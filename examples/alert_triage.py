"""Screen a synthetic stream of alerts with PACT, while the analyst answers a day late.

Only attacks set off the rule `shell`, until a new backup server starts to do so all the time.
"""

import numpy as np
import pandas as pd

import provgraph as pg
from provgraph.adapt import PACT

rng = np.random.default_rng(0)
days = np.repeat(np.arange(20), 500)
rule = rng.choice(["login", "update", "shell"], len(days), p=[0.6, 0.38, 0.02])
is_attack = rule == "shell"
is_backup = (days >= 10) & ~is_attack & (rng.random(len(days)) < 0.1)
alerts = pd.DataFrame(
    {
        "time": pd.date_range("2024-03-01", "2024-03-21", len(days)),
        "rule": np.where(is_backup, "shell", rule),
        "host": np.where(is_backup, "backup", rng.choice(["web", "mail", "db"], len(days))),
    }
)

pg.save_model(PACT().fit(alerts[days < 8], is_attack[days < 8]), "pact.model")
for day in range(8, 20):
    pact = pg.load_model("pact.model")
    questions = pact.ask()
    pact.tell(questions, is_attack[questions])
    raised = pact.screen(alerts[days == day])["alert"].to_numpy() == 1
    pg.save_model(pact, "pact.model")

    truth = is_attack[days == day]
    print(
        f"day {day}: {len(questions)} answers, {raised[~truth].sum()} false alarms, "
        f"{raised[truth].sum()} of {truth.sum()} attacks"
    )
