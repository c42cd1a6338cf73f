"""Errors, input checks, options, precision, devices, memory limits and progress."""
