import numpy as np
import pytest
from scipy import sparse

from provgraph.errors import InputError
from provgraph.graph.ladies import LadiesSampler

# 0 - 1 - 2 - 3, and 1 - 4. With self-loops the degrees are 2, 4, 3, 2, 2.
TREE = sparse.coo_array(([1, 1, 1, 1], ([0, 1, 2, 1], [1, 2, 3, 4])), shape=(5, 5))


def dense_propagation(adjacency):
    linked = ((adjacency + adjacency.T).toarray() + np.eye(adjacency.shape[0]) > 0).astype(float)
    scale = np.diag(linked.sum(axis=1) ** -0.5)
    return scale @ linked @ scale


def test_probabilities_on_a_hand_worked_graph():
    # An entry squared is 1 / (degree * degree). Row 0 gives 1/4 and 1/8 to nodes 0 and 1; row 2
    # gives 1/12, 1/9 and 1/6 to nodes 1, 2 and 3. In 72nds: 18, 9 + 6, 8 and 12.
    nodes, probabilities = LadiesSampler(TREE).probabilities([0, 2])
    assert nodes.tolist() == [0, 1, 2, 3]
    assert probabilities == pytest.approx(np.array([18, 15, 8, 12]) / 53)


def test_two_sampled_layers_estimate_two_propagations_without_bias():
    features = np.array([5.0, -3.0, 1.0, 8.0, 2.0])
    sampler = LadiesSampler(TREE, layer_size=3)
    estimates = []
    for _ in range(1500):
        layers, blocks = sampler.sample([0, 2])
        estimates.append(blocks[0] @ (blocks[1] @ features[layers[2]]))
    exact = (np.linalg.matrix_power(dense_propagation(TREE), 2) @ features)[[0, 2]]
    standard_error = np.std(estimates, axis=0) / np.sqrt(len(estimates))
    assert np.all(np.abs(np.mean(estimates, axis=0) - exact) < 4 * standard_error)
    assert np.all(standard_error < 0.05 * np.abs(exact))


def test_a_draw_allocates_nothing_of_the_size_of_the_graph():
    import tracemalloc

    sampler = LadiesSampler(sparse.eye_array(500_000, k=1), layer_size=32)
    tracemalloc.start()
    subgraph = sampler.sample()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 32 <= len(subgraph.nodes) <= 96
    assert peak < 100_000


def test_pyg_form_holds_real_edges_and_the_features_of_its_nodes():
    adjacency = sparse.random_array((60, 60), density=0.05, rng=np.random.default_rng(0))
    subgraph = LadiesSampler(adjacency, layer_size=10).sample()
    data = subgraph.to_pyg(np.arange(60.0)[:, None])
    source, target = data.n_id[data.edge_index].numpy()
    assert data.x.ravel().tolist() == data.n_id.tolist()
    assert dense_propagation(adjacency)[source, target].all()
    assert set(target[data.edge_layer.numpy() == 0]) <= set(subgraph.layers[0])
    assert float(data.edge_weight.sum()) == pytest.approx(sum(b.sum() for b in subgraph.blocks))


def test_the_seed_decides_the_draw():
    def draw(seed):
        return LadiesSampler(sparse.eye_array(999, k=1), random_state=seed).sample().nodes.tolist()

    assert draw(1) == draw(1) != draw(2)


def test_refuses_what_is_no_graph():
    with pytest.raises(InputError, match="square"):
        LadiesSampler(sparse.csr_array((2, 3)))
    with pytest.raises(InputError, match="layer_size"):
        LadiesSampler(TREE, layer_size=0)
