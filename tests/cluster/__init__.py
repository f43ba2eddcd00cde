"""Tests of builds on Ray."""
