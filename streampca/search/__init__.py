"""Exact nearest-neighbour search at the price of the codes."""

from streampca.search.options import METRICS, SPACES
from streampca.search.results import Match, Matches, match

__all__ = ["METRICS", "SPACES", "Match", "Matches", "match"]
