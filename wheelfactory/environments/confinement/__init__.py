"""Where a package's code runs, and what it may see there."""
