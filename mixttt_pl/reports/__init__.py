"""Statistics, tables and figures made from finished runs."""
