"""Images, their shifts, and the order in which they reach a method."""
