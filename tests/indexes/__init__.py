"""Publishing, and reading what was published."""
