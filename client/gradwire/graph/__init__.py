"""The graph that a traced function becomes. The service rebuilds it with this same code."""
