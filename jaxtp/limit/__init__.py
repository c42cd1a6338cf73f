"""The infinitely wide network: its kernel, its exact posterior, and fitting by its evidence."""
