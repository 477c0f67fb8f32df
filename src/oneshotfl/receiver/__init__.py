"""What the receiver runs. Its code sees only the sites' files and its own data."""
