"""Exact nearest-neighbour search at the price of the codes."""
