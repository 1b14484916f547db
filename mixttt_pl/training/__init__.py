"""`fit`: trains the shared encoder with its heads."""
