"""Events as numbers that a detector can use: how rare each aspect of what they did is.

The code of an id, a path or a program says nothing of how odd it is, and neither does a time.
How often it occurs does, and stays the same when everything is renamed.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from provgraph.features.encoding import NOT_APPLICABLE
from provgraph.graph.provenance import ProvenanceGraph

# Each feature is the rarity of one combination of an event's aspects.
FEATURES = {
    "program": ("program",),
    "parent": ("parent", "program"),
    "grandparent": ("grandparent", "parent", "program"),
    "user": ("program", "user"),
    "action": ("program", "type"),
    "size": ("program", "type", "size"),
    "place": ("type", "place"),
    "target": ("type", "target"),
    "program_place": ("program", "type", "place"),
    "program_target": ("program", "type", "target"),
}

_MINUTE = 60_000_000_000
# Systems hand out ports from here up at random.
_FIRST_CLIENT_PORT = 10_000


class Behaviours(NamedTuple):
    """A log's events, grouped by all that `FEATURES` can see of them.

    Attributes
    ----------
    features
        One row per behaviour: minus the log of the share of occasions that are like it.
    occasions
        How often each behaviour occurred. One process in one minute is one occasion, so a burst
        does not make itself look usual, and a daemon's routine does not look rare.
    of_event, subjects, objects
        For each event, its row in `features`, and its node rows or -1.
    """

    features: pd.DataFrame
    occasions: np.ndarray
    of_event: np.ndarray
    subjects: np.ndarray
    objects: np.ndarray


def event_behaviours(graph: ProvenanceGraph, table: pd.DataFrame) -> Behaviours:
    """Describe the rows of `event_table(graph)`, imputed or not. A gap is a value of its own."""
    ids = pd.Index(graph.nodes["id"])
    subjects, objects = (_node_rows(table[column], ids) for column in ("subject", "object"))
    aspects = _aspects(graph, table, subjects, objects)
    of_event = group_rows(*aspects.values())
    visits = group_rows(subjects, table["time"].to_numpy() // _MINUTE)
    # From here on, one event stands for all of its behaviour in its visit.
    events = first_rows(group_rows(of_event, visits))
    examples = first_rows(of_event)
    behaviours, visits = of_event[events], visits[events]

    features = {}
    for name, columns in FEATURES.items():
        kinds = group_rows(*(aspects[column][examples] for column in columns))
        seen = kinds[behaviours]
        counts = np.bincount(seen[first_rows(group_rows(seen, visits))])
        features[name] = np.log((visits.max(initial=0) + 1) / counts[kinds])
    return Behaviours(pd.DataFrame(features), np.bincount(behaviours), of_event, subjects, objects)


def group_rows(*columns: np.ndarray) -> np.ndarray:
    """Number the distinct rows of some integer columns, in order of first appearance.

    >>> group_rows(np.array([7, -1, 7, 7]), np.array([0, 0, 0, 5]))
    array([0, 1, 0, 2])
    """
    groups = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        codes, distinct = pd.factorize(column)
        groups = pd.factorize(groups * len(distinct) + codes)[0]
    return groups


def first_rows(groups: np.ndarray) -> np.ndarray:
    """Return the first row of each group that `group_rows` made."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))


def _aspects(
    graph: ProvenanceGraph, table: pd.DataFrame, subjects: np.ndarray, objects: np.ndarray
) -> dict[str, np.ndarray]:
    nodes = graph.nodes
    names = _codes(nodes["name"])
    parents = _take(graph.parents, subjects)
    targets, places = _targets_and_places(nodes, table["path"], objects)
    sizes = table["size"].to_numpy(dtype=float, na_value=0)
    return {
        "type": _codes(table["type"]),
        "program": _codes(table["program"]),
        "parent": _take(names, parents),
        "grandparent": _take(names, _take(graph.parents, parents)),
        "user": _codes(graph.event_frame(["user"])["user"]),
        # Sizes within a factor of about 16 are alike.
        "size": np.ceil(np.log2(1 + sizes.clip(0)) / 4).astype(np.int8),
        "target": targets,
        "place": places,
    }


def _targets_and_places(
    nodes: pd.DataFrame, paths: pd.Series, objects: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return what each event acted on, exactly and roughly.

    That is a path and its folder, an address and its service port, or a program and "process".
    """
    port = nodes[["local_port", "remote_port"]].astype(float)
    service = port.where((port > 0) & (port < _FIRST_CLIENT_PORT)).min(axis=1)
    kinds = _codes(nodes["kind"])
    name = nodes["remote_address"].fillna(nodes["name"])
    node_targets, node_places = (group_rows(kinds, _codes(c)) for c in (name, service))

    paths = paths.astype("category")
    texts = paths.cat.categories.astype("str")
    folders = _codes(texts.str.replace(r"[^/\\]*$", "", regex=True))
    codes = np.where(paths == NOT_APPLICABLE, -1, paths.cat.codes)
    # Codes of paths follow those of nodes, so that the two cannot meet.
    return (
        np.where(codes >= 0, len(nodes) + codes.astype(np.int64), _take(node_targets, objects)),
        np.where(codes >= 0, len(nodes) + _take(folders, codes), _take(node_places, objects)),
    )


def _node_rows(column: pd.Series, ids: pd.Index) -> np.ndarray:
    codes, distinct = pd.factorize(column)
    return _take(ids.get_indexer(distinct.astype("str")), codes)


def _codes(values: pd.Series | pd.Index) -> np.ndarray:
    return pd.factorize(values)[0].astype(np.int32)


def _take(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `values[rows]`, with -1 where the row is -1."""
    return np.append(values, -1).astype(np.int32)[rows]
