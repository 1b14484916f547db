"""Published methods to compare with, one a file, each made of an objective and stages."""
