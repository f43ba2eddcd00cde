"""Tests of wheels: reading, finishing and verifying."""
