"""What is done to any kind of index: publish, copy, select and prune."""
