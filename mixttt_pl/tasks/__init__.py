"""All that depends on the kind of output that a model gives."""
