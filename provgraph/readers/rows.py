"""Batches made row by row, for a format whose meaning cannot be worked out a column at a time."""

from typing import Any

import numpy as np

from provgraph.graph import batch
from provgraph.graph.batch import ENTITY_CODES, EVENT_CODES, Events
from provgraph.graph.pool import NULL, Pool
from provgraph.graph.schema import Kind

Row = dict[str, Any]


def from_rows(entities: list[Row], events: list[Row]) -> tuple[Pool, np.ndarray, Events]:
    """Return a pool, declarations and events. Text and ids are given as such; None is null."""
    values: dict[str | bytes, int] = {}
    entity_columns = _columns(entities, ("record",), ENTITY_CODES, values)
    event_columns = _columns(events, ("record", "time", "type"), EVENT_CODES, values)
    pool = Pool()
    codes = np.append(pool.add_all(values), NULL)
    for columns, names in ((entity_columns, ENTITY_CODES), (event_columns, EVENT_CODES)):
        columns.update({name: codes[columns[name]] for name in columns.keys() & set(names)})
    for name in event_columns.keys() & {"object_kind", "object2_kind"}:
        event_columns[name] = np.maximum(event_columns[name], Kind.UNKNOWN)
    return pool, batch.entities(**entity_columns), Events.of(**event_columns)


def _columns(
    rows: list[Row], required: tuple[str, ...], coded: tuple[str, ...], values: dict[Any, int]
) -> dict[str, Any]:
    columns = {}
    for name in sorted(set(required).union(*rows)):
        cells = [row.get(name) for row in rows]
        if name in coded:
            cells = [values.setdefault(cell, len(values)) if cell else NULL for cell in cells]
        else:
            cells = [NULL if cell is None else cell for cell in cells]
        columns[name] = np.array(cells, np.int64)
    return columns
