"""Our own methods: `auto`, `align` and their variants. Start reading at stage.py, and go on to shift.py."""

# A preset can name the classes of these modules by their names alone, once they are imported.
from mixttt_pl.adaptation.auto import learning, mirror, single, stage, votes

__all__ = ["learning", "mirror", "single", "stage", "votes"]
