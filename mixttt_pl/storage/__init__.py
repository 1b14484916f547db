"""Reads and writes stored files. No other part knows of earlier formats."""
