"""Distances between posteriors, and their rates in the width."""
