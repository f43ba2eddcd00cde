"""One module for each command: it picks its flags, calls the library, and prints."""
