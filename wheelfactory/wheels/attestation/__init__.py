"""What is recorded and signed about a wheel that was verified."""
