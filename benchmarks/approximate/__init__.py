"""Approximate inference against exact answers."""
