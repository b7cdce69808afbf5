"""How unusual a behaviour is, from 0 to 1, within a log and against a normal period."""

import numpy as np
import pandas as pd

BEHAVIOUR = ["form", "subject", "detail"]

# What is left of the weight of a behaviour that the normal period also shows.
_KNOWN_SHARE = 0.1
# Periods are cut between these quantiles of time, so that a few bad clocks do not stretch them.
_SPAN = (0.01, 0.99)


def count_behaviours(facts: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """Return each behaviour with the number `n` of processes that show it, and each fact's row."""
    rows = facts.groupby(BEHAVIOUR, sort=False).ngroup().to_numpy()
    table = facts.loc[~pd.Index(rows).duplicated(), BEHAVIOUR].reset_index(drop=True)
    is_first = ~pd.Index(facts["process"].to_numpy() * len(table) + rows).duplicated()
    return table.assign(n=np.bincount(rows[is_first])), rows


def weigh(
    facts: pd.DataFrame, n_processes: int, *, periods: int, normal: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return `facts` with their `rarity`, their count `n`, and `n_normal` if there is a baseline.

    What counts is how often the same program does something of this form that is at least as
    rare: one more address means little for a browser, or one more command for a shell. Doing so
    in every one of the log's `periods` is a habit, however seldom it happens.

    `normal` holds the behaviours of a normal period, from `count_behaviours`.
    """
    table, rows = count_behaviours(facts)
    peers = table.groupby(["form", "subject", "n"])
    group = peers.ngroup().to_numpy()[rows]
    as_rare = peers["n"].sum().groupby(level=["form", "subject"]).cumsum().to_numpy()
    rarity = np.maximum(0, 1 - np.log(as_rare) / np.log(n_processes + 1))
    rarity = (rarity * (1 - (_periods_seen(facts, group, periods) - 1) / periods))[group]
    facts = facts.assign(n=table["n"].to_numpy()[rows])
    if normal is None:
        return facts.assign(rarity=rarity)

    n_normal = _look_up(normal.set_index(BEHAVIOUR)["n"], table)[rows]
    # Good and Turing: a program that did many things just once will go on doing new ones.
    one_offs = normal[normal["n"] == 1].groupby(["form", "subject"]).size()
    novelty = 1 / (1 + _look_up(one_offs, table)[rows])
    rarity = np.where(n_normal > 0, rarity * _KNOWN_SHARE, (rarity + novelty) / 2)
    return facts.assign(rarity=rarity, n_normal=n_normal)


def _periods_seen(facts: pd.DataFrame, group: np.ndarray, periods: int) -> np.ndarray:
    """Return in how many of the log's periods each group of facts occurs."""
    if facts.empty:
        return np.zeros(0)
    times = facts["time"].to_numpy()
    # Whole numbers keep the cuts the same whenever the log began.
    first, last = np.quantile(times[times > 0] if (times > 0).any() else 0, _SPAN, method="nearest")
    period = (times.clip(first, last) - first) // ((last - first) // periods + 1)
    return np.bincount(pd.unique(group * periods + period) // periods)


def _look_up(counts: pd.Series, table: pd.DataFrame) -> np.ndarray:
    keys = pd.MultiIndex.from_frame(table[counts.index.names].astype("str"))
    return counts.reindex(keys, fill_value=0).to_numpy()
