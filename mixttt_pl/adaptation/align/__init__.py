"""The stages of `align` and `auto`: they undo a shift with forward passes alone."""

# A preset can name the classes of these modules by their names alone, once they are imported.
from mixttt_pl.adaptation.align import filter, gate, learning, mirror, moments, order, pooling, window

__all__ = ["filter", "gate", "learning", "mirror", "moments", "order", "pooling", "window"]
