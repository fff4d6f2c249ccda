"""HTML about an archive: one self-contained page, and short summaries for notebooks."""
