"""Label tables and masks, as people save them."""
