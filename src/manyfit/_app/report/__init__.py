"""One self-contained HTML page that answers six questions about a fitted model."""

from manyfit._app.report.page import write_report

__all__ = ["write_report"]
