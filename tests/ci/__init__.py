"""Tests of CI matrices, summaries and badges."""
