"""What a package requires, and whether wheels of all that exist."""
