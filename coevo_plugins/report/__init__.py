"""A store for people to read: one HTML page, and insights as Markdown, CSV or a skill."""

from coevo_plugins.report.listing import write_insights
from coevo_plugins.report.page import write_report
from coevo_plugins.report.skill import write_skill

__all__ = ["write_insights", "write_report", "write_skill"]
