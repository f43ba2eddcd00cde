"""Judge what a build made, or find out why it failed."""
