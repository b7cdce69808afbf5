"""From batches to tables. Only nodes and distinct strings stay in memory; events stream out."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from provgraph.graph import arrow, linking
from provgraph.graph.batch import ENTITY_CODES, EVENT_CODES, LABEL, Batch, Events
from provgraph.graph.ledger import Ledger
from provgraph.graph.nodes import node_table, surviving_rows
from provgraph.graph.pool import NULL, Pool, with_room
from provgraph.graph.schema import EVENT_SCHEMA, EVENT_TYPES, TEXT, type_code

_PART_ROWS = 1 << 18


class GraphBuilder:
    """Takes batches in log order and passes tables of events to `emit` as they fill."""

    def __init__(self, emit: Callable[[pa.Table], None]) -> None:
        self._emit = emit
        self._pool = Pool()
        # Added first, so that an event's type code is also its pool code.
        self._pool.add_all(EVENT_TYPES)
        self._names = Pool()
        # By host and user id, since each host numbers its own users.
        self._user_names: dict[tuple[int, int], int] = {}
        self._nodes = np.empty(0, linking.NODE)
        self._meanings = np.empty(0, linking.MEANING)
        self._counts = np.zeros(3, np.int64)
        self._pending: list[tuple[int, Events]] = []

    def add(self, batch: Batch) -> None:
        """Link one batch to all that came before it."""
        source = self._pool.add(batch.source)
        translate = self._pool.translator(batch.pool)
        for name in ENTITY_CODES:
            batch.entities[name] = translate(batch.entities[name])
        labels = batch.entities[batch.entities["kind"] == LABEL]
        for host, user, name in labels[["host", "user", "name"]].tolist():
            if NULL not in (user, name):
                self._user_names[host, user] = name
        events = batch.events._replace(
            **{name: translate(getattr(batch.events, name)) for name in EVENT_CODES}
        )
        origin = linking.IMPLIED if batch.implied_nodes else linking.PLACEHOLDER
        linking.link(self._state_with_room(batch), batch.entities, events, origin)

        self._pending.append((source, events))
        if sum(len(events.record) for _, events in self._pending) >= _PART_ROWS:
            self._flush()

    def finish(self, ledger: Ledger) -> tuple[pa.Table, np.ndarray | None]:
        """Emit the last events, note the counts in `ledger`, and return the node table.

        If a thread was used before its declaration folded it into a process, the events already
        emitted hold outdated rows; the second result then gives each old row's new one.
        """
        self._flush()
        n_nodes, ledger.folded, ledger.redeclared = self._counts.tolist()
        nodes = self._nodes[:n_nodes]
        kept, new_rows = surviving_rows(nodes["merged_into"])
        ledger.placeholders = int(np.count_nonzero(nodes["origin"][kept] == linking.PLACEHOLDER))
        table = node_table(
            nodes,
            kept,
            new_rows,
            self._meanings["label"],
            self._user_names,
            self._pool,
            self._names,
        )
        return table, None if kept.all() else new_rows[:-1]

    def _state_with_room(self, batch: Batch) -> linking.State:
        n_events, n_entities = len(batch.events.record), len(batch.entities)
        n_executed = int(np.count_nonzero(batch.events.type == type_code("EXECUTE")))
        n_started = int(np.count_nonzero(linking.STARTS_PROCESS[batch.events.type]))
        n_names = n_entities + 4 * n_events
        self._pool.reserve(n_started, n_started * linking.MAX_NAME_BYTES)
        self._names.reserve(n_names, 8 * n_names)
        n_nodes = int(self._counts[linking.N_NODES]) + len(batch.pool) + n_executed
        self._nodes = _with_null_room(self._nodes, n_nodes)
        self._meanings = _with_null_room(self._meanings, len(self._pool) + n_started)
        scratch = np.zeros(16, np.uint8)
        return linking.State(
            self._nodes,
            self._meanings,
            self._counts,
            self._pool.arrays,
            self._names.arrays,
            scratch,
            batch.fixed_names,
        )

    def _flush(self) -> None:
        pending, self._pending = self._pending, []
        lengths = [len(events.record) for _, events in pending]
        if not sum(lengths):
            return
        columns = []
        for field in EVENT_SCHEMA:
            if field.name == "source":
                values = np.repeat(np.array([source for source, _ in pending], np.int32), lengths)
            else:
                values = np.concatenate([getattr(events, field.name) for _, events in pending])
            columns.append(self._column(field, values))
        self._emit(pa.Table.from_arrays(columns, schema=EVENT_SCHEMA))

    def _column(self, field: pa.Field, values: np.ndarray) -> pa.Array:
        if field.type == TEXT:
            return arrow.texts(self._pool, values.astype(np.int32, copy=False))
        if field.name == "uuid":
            return arrow.column(values, field.type, (values[:, 0] | values[:, 1]) != 0)
        if field.nullable:
            return arrow.numbers(values, field.type)
        return arrow.column(values, field.type)


def _with_null_room(rows: np.ndarray, n_needed: int) -> np.ndarray:
    longer = with_room(rows, len(rows), n_needed)
    longer[len(rows) :].view(np.int8).fill(NULL)
    return longer
