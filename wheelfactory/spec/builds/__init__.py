"""One build: its inputs, their digest, and the record of them."""
