"""Keeping a store's model and index in step with its images."""
