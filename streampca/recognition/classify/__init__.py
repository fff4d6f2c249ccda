"""Giving images labels, and measuring how often they are right."""
