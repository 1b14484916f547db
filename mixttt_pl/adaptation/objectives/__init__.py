"""The unlabelled tasks, one a file."""
