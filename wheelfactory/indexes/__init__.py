"""Where wheels are published and looked up."""
