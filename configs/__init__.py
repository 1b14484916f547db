"""The presets: `fit/`, `methods/` and `benchmarks/`."""
