"""The data sets that --data.dataset names."""
