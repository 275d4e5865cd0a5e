"""Tasks on graphs, with answers on nodes, on edges, or as a pointer to a neighbour."""
