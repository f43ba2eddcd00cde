"""What a wheel is for, and how its name says so."""
