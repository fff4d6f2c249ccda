"""Locations, bytes and output files, on disks and object stores. Nothing here knows a store."""
