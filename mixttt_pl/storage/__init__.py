"""What is known of the files of earlier releases."""
