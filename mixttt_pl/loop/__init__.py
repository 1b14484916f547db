"""The engine. It knows no method, no Lightning and no labels. Start reading at loop.py."""
