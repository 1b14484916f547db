"""The shipped checkpoints."""
