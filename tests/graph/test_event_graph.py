import numpy as np
import pytest

import provgraph as pg
from provgraph.graph.event_graph import event_graph, link_successive
from provgraph.synthetic import write_demo


def next_sharing(rows):
    return {
        (i, later[0])
        for i, row in enumerate(rows)
        for entity in row
        if (later := [j for j in range(i + 1, len(rows)) if entity in rows[j]])
    }


@pytest.mark.parametrize("seed", range(5))
def test_links_equal_brute_force(seed):
    entities = np.random.default_rng(seed).integers(-1, 12, size=(40, 3))
    expected = next_sharing([set(row) - {-1} for row in entities])
    assert set(zip(*link_successive(entities).nonzero(), strict=True)) == expected


def test_both_exports_link_the_events_of_a_log(tmp_path):
    graph = pg.read_trace(write_demo(tmp_path, events=200, attack=None).log)
    ends = graph.events[["subject", "object", "object2"]]
    expected = next_sharing([{x for x in row if isinstance(x, str)} for row in ends.to_numpy()])
    events = event_graph(graph)

    exported = events.to_networkx(graph.events[["type"]])
    assert set(exported.edges) == expected
    assert [kind for _, kind in exported.nodes(data="type")] == graph.events["type"].tolist()
    data = events.to_pyg(np.arange(graph.n_events)[:, None])
    assert set(map(tuple, data.x[data.edge_index.T, 0].int().tolist())) == expected
