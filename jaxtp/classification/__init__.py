"""The limit as a classifier on a table, through its Gaussian stand-in."""
