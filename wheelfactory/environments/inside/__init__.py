"""Files that are copied into a sandbox. They run on any Python from 3.8, with only its library."""
