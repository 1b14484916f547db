"""Evaluation, tuning and benchmarks as plain functions, and the folders that they write."""
