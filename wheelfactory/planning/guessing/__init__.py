"""A recipe for a project that has none."""
