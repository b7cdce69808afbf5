"""Tables and matrices derived from a graph, and their encoding."""
