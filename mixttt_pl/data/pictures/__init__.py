"""Folders of picture files: their layouts, their listing, and the decoding of each file."""
