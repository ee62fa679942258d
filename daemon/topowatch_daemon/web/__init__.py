"""The HTTP endpoints, the live page and the incident report.

The page and the report are worded once, by the templates. The page's scripts only poll and draw.
"""
