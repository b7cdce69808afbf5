"""The events-as-nodes form of a provenance graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from provgraph.graph.schema import NODE_REFERENCES

if TYPE_CHECKING:
    import networkx as nx
    from torch_geometric.data import Data

    from provgraph.graph.provenance import ProvenanceGraph


class EventGraph(NamedTuple):
    """Node i is row i of `graph.events`. It points to the next event of each entity it touches.

    Linking successive events, not all pairs, keeps at most three edges per event, and every
    earlier event of an entity still reaches every later one.
    """

    adjacency: sparse.csr_array

    def to_networkx(self, attributes: pd.DataFrame | None = None) -> nx.DiGraph:
        """Return a directed graph; `attributes` has one row per event."""
        import networkx as nx

        graph = nx.from_scipy_sparse_array(self.adjacency.astype(int), create_using=nx.DiGraph)
        if attributes is not None:
            nx.set_node_attributes(graph, dict(enumerate(attributes.to_dict("records"))))
        return graph

    def to_pyg(self, features: np.ndarray | None = None) -> Data:
        """Return a PyG graph; `features` has one row per event."""
        import torch
        from torch_geometric.data import Data

        return Data(
            x=None if features is None else torch.tensor(features, dtype=torch.float32),
            edge_index=torch.as_tensor(np.stack(self.adjacency.nonzero()), dtype=torch.long),
            num_nodes=self.adjacency.shape[0],
        )


def event_graph(graph: ProvenanceGraph) -> EventGraph:
    """Return the graph whose nodes are the events of `graph`, linked in the order of the log."""
    return EventGraph(link_successive(graph.event_frame(NODE_REFERENCES).to_numpy()))


def link_successive(entities: np.ndarray) -> sparse.csr_array:
    """Link each row to the next row that holds one of its entities, in any column.

    Entities are integers; negative ones stand for none.

    >>> np.argwhere(link_successive(np.array([[7, 8], [9, -1], [8, 9]])).toarray()).tolist()
    [[0, 2], [1, 2]]
    """
    n_rows, n_columns = entities.shape
    cells = np.argsort(entities, axis=None, kind="stable")
    entity, row = entities.ravel()[cells], cells // n_columns
    linked = (entity[1:] == entity[:-1]) & (entity[1:] >= 0) & (row[1:] != row[:-1])
    ends = row[:-1][linked], row[1:][linked]
    return sparse.csr_array((np.ones(linked.sum(), dtype=bool), ends), shape=(n_rows, n_rows))
