"""Lower and upper bounds on the W₁ between two joint laws."""
