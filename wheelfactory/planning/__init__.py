"""From requests to builds: every look-up happens here, and is cached."""
