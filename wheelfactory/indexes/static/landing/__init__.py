"""A static index's landing page: one HTML file, and scripts that hold its data."""
