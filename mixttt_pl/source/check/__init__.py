"""Checks a model against its own training images, before anything rests on how it was loaded."""
