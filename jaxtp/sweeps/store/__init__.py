"""A sweep's folder, and what it holds."""
