import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from plotllm.geometry.graph import components


@given(st.integers(0, 2**32), st.integers(1, 300), st.floats(0, 2))
def test_components_are_scipys(seed, count, density):
    edges = np.random.default_rng(seed).integers(count, size=(2, int(density * count)))
    graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), (count, count))
    assert np.array_equal(components(*edges, count), connected_components(graph, directed=False)[1])
