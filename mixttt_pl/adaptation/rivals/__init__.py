"""Published methods to compare with, one a file, each made of an objective and stages."""

# A preset can name the classes of these modules by their names alone, once they are imported.
from mixttt_pl.adaptation.rivals import cotta, deyo, eata, lame, roid, rotta

__all__ = ["cotta", "deyo", "eata", "lame", "roid", "rotta"]
