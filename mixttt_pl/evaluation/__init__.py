"""`test`, `predict`, `tune` and `benchmark`: runs the Loop under Lightning, and scores it."""
