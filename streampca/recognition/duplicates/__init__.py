"""Finding the groups of near-identical images."""
