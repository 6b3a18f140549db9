"""A store for people to read: one HTML page, and insights as Markdown or CSV."""

from coevo_plugins.report.listing import write_insights
from coevo_plugins.report.page import write_report

__all__ = ["write_insights", "write_report"]
