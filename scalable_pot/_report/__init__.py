"""A result as one self-contained HTML page, made from the sample that the result keeps."""

from scalable_pot._report.page import notebook_view, write_report

__all__ = ["notebook_view", "write_report"]
