"""Weights files that others wrote."""
