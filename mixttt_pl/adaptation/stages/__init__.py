"""All that a method does besides its loss, one idea a file."""
