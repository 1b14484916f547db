"""What a run writes, and the statistics and reports made from it."""
