"""For those who install the wheels: pins, set-up scripts and images."""
