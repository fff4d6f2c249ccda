"""Reading parts, for an ingest, a query or an upload."""
