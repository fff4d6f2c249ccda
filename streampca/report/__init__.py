"""HTML about an archive: one self-contained page, and short summaries for notebooks."""

from streampca.report.page import render
from streampca.report.summary import archive_html

__all__ = ["archive_html", "render"]
