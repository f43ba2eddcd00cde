"""Lay a build's folder out, before anything compiles."""
