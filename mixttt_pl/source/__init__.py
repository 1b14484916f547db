"""What is known of the training images: a pool of them, their summary, and the check of a model against them."""
