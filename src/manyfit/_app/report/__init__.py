"""One self-contained HTML page on a fitted model: whether sharing helped, and what was learned."""

from manyfit._app.report.page import write_report

__all__ = ["write_report"]
