"""The table of event attributes on which the imputers and the causal analysis work."""

import numpy as np
import pandas as pd

from provgraph.features.encoding import NOT_APPLICABLE
from provgraph.graph.provenance import ProvenanceGraph

EVENT_COLUMNS = ("type", "subject", "object", "path", "thread", "program", "size", "time")

_MOVES_BYTES = ("READ", "RECVFROM", "RECVMSG", "SENDMSG", "SENDTO", "WRITE")
_NAMES_A_PATH = ("EXECUTE", "LINK", "LOADLIBRARY", "OPEN", "RENAME", "UNLINK")
# Not the calls that name a path: when they fail there is no object to record.
_NEEDS_AN_OBJECT = (*_MOVES_BYTES, "ACCEPT", "BIND", "CLONE", "CLOSE", "CONNECT", "FORK", "LSEEK")


def event_table(graph: ProvenanceGraph) -> pd.DataFrame:
    """Return one row per event, in the order of the log, with the columns `EVENT_COLUMNS`.

    `size` is in bytes and `time` in nanoseconds since 1970; the rest are categoricals, with
    node ids in `subject` and `object`. A cell is null only where the event should have a value
    and the log lacks it, like the path of a read from a file. Where a field does not apply, like
    the path of a fork, or the log never records it, the cell is `NOT_APPLICABLE`, or a size of 0.
    """
    events = graph.event_frame(EVENT_COLUMNS)

    def is_of(types: tuple[str, ...]) -> np.ndarray:
        return events["type"].isin([f"EVENT_{name}" for name in types]).to_numpy()

    on_file = np.isin(events["object"], graph.rows_of_kind("file"))
    applies = {
        "subject": True,
        "object": is_of(_NEEDS_AN_OBJECT),
        "path": on_file | is_of(_NAMES_A_PATH),
        "thread": True,
        "program": True,
        "size": is_of(_MOVES_BYTES),
    }
    ids = pd.CategoricalDtype(graph.nodes["id"])
    for column in ("subject", "object"):
        events[column] = pd.Categorical.from_codes(events[column], dtype=ids)
    events["thread"] = events["thread"].astype("category").cat.rename_categories(str)
    events["time"] = events["time"].astype("int64")

    for column, applicable in applies.items():
        cells = events[column]
        absent = cells.isna().to_numpy()
        irrelevant = absent if absent.all() else absent & np.logical_not(applicable)
        if column == "size":
            events[column] = cells.mask(irrelevant, 0)
        else:
            categories = cells.cat.categories.astype("str").union([NOT_APPLICABLE])
            cells = cells.cat.set_categories(categories).mask(irrelevant, NOT_APPLICABLE)
            events[column] = cells.cat.remove_unused_categories()
    return events
