"""Adaptation at test time. Nothing here knows Lightning, data sets or labels."""
