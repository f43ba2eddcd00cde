"""Run the checks on a wheel, and explain the result."""
