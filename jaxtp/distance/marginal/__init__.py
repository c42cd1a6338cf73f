"""The distances between two laws at each test point alone."""
