"""Precision, devices, memory limits, progress, errors and input checks."""
