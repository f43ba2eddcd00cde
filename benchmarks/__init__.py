"""Measurements of wheelfactory beside the tools that it replaces."""
