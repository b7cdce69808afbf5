"""Generated flows and alerts with planted truth."""

import numpy as np
import pandas as pd


def flows(n, seed=0, attack=None):
    """Benign flows, in which replies follow requests in size, or an attack that breaks a rule."""
    rng = np.random.default_rng(seed)
    service = rng.choice(["web", "mail", "80"], n)
    sent = np.exp(rng.normal(np.where(service == "web", 5, 8), 0.5))
    table = pd.DataFrame(
        {
            "service": service,
            "sent": sent.round(),
            "received": (sent * rng.lognormal(2, 0.1, n)).round(),
            "errors": rng.uniform(0, 0.05, n).round(3),
            "noise": rng.random(n).round(3),
        }
    )
    if attack == "scan":
        table["errors"] += 0.5
    elif attack == "theft":
        table["received"] = (table["sent"] / 100).round()
    return table


def labelled_flows(n=400, seed=0):
    table = pd.concat([flows(n, seed), flows(n // 5, seed + 1, "scan")], ignore_index=True)
    table["kind"] = ["normal"] * n + ["scan"] * (n // 5)
    return table.sample(frac=1, random_state=seed, ignore_index=True)


def drifting_alerts(n=4_000, seed=0):
    """Only attacks set off `shell` until, past halfway, a backup server does so all the time."""
    rng = np.random.default_rng(seed)
    rule = rng.choice(["login", "update", "shell"], n, p=[0.6, 0.37, 0.03])
    host = rng.choice(["web", "mail", "db"], n)
    is_attack = rule == "shell"
    backup = (np.arange(n) > 0.55 * n) & (rng.random(n) < 0.2) & ~is_attack
    return pd.DataFrame(
        {
            "when": 1_700_000_000 + rng.integers(1, 20, n).cumsum(),
            "rule": np.where(backup, "shell", rule),
            "host": np.where(backup, "backup", host),
            "verdict": is_attack.astype(int),
        }
    )
