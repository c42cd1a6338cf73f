"""Standard laws, and the laws made of their shifted and scaled copies."""
