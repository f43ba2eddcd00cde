"""Where code comes from: git mirrors, sdists and patches."""
