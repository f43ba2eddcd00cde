"""Tests. Shared fixtures are in conftest.py, and builders of test data in support/."""
