"""Precision, devices, memory limits and progress."""
