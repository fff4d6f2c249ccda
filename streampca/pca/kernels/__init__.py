"""The products of a block of images with a few rows. `base` defines them, and `choice` picks."""
