import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import provgraph as pg
from provgraph.features.encoding import NOT_APPLICABLE
from provgraph.features.events import EVENT_COLUMNS, EventTables, event_table
from provgraph.synthetic import write_demo


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    return pg.read_trace(write_demo(tmp_path_factory.mktemp("log"), events=3000).log)


def test_recorded_values_are_kept(graph):
    table, events = event_table(graph), graph.events
    assert tuple(table) == EVENT_COLUMNS
    assert table["time"].tolist() == [time.value for time in events["time"]]
    for column in EVENT_COLUMNS[:-1]:
        recorded = events[column].notna()
        assert table[column][recorded].map(str).tolist() == [*map(str, events[column].dropna())]


def test_only_fields_that_apply_are_missing(graph):
    table, events = event_table(graph), graph.events
    kind = events["object"].map(graph.nodes.set_index("id")["kind"])
    lost = (events["type"] == "EVENT_READ") & (kind == "file") & events["path"].isna()
    forks = events["type"] == "EVENT_FORK"
    assert lost.any()
    assert table["path"][lost].isna().all()
    assert set(table["path"][forks]) == {NOT_APPLICABLE}
    assert set(table["size"][forks]) == {0}


def test_a_field_that_the_log_never_records_is_not_missing(graph):
    events = graph.event_data.to_table()
    for name in ("thread", "size", "path"):
        field = events.field(name)
        events = events.drop_columns(name).append_column(field, pa.nulls(len(events), field.type))
    table = event_table(pg.ProvenanceGraph(graph.node_table, ds.dataset(events), graph.ledger))
    assert table[["thread", "size", "path"]].drop_duplicates().to_numpy().tolist() == [
        [NOT_APPLICABLE, 0, NOT_APPLICABLE]
    ]


def test_a_run_of_rows_in_which_a_recorded_field_is_always_lost_shows_it_as_missing(graph):
    table = event_table(graph)
    row = int(table["path"].isna().argmax())
    part = EventTables(graph).of([range(row, row + 1)])
    pd.testing.assert_frame_equal(part.astype(object), table.loc[[row]].astype(object))
