"""Our own methods: `auto`, `align` and their variants. Start reading at stage.py, and go on to shift.py."""
