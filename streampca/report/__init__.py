"""HTML about an archive: one self-contained page, and short summaries for notebooks."""

from streampca.report.notebook import archive_html, model_html
from streampca.report.page import render

__all__ = ["archive_html", "model_html", "render"]
