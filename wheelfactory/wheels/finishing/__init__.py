"""Turn the wheel that a backend made into the one that is shipped."""
