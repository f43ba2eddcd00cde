"""What is done with a lock: write its pins, install it, or build what it lacks."""
