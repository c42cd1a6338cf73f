"""Conditioning on a kernel, the laws that result, and fitting by evidence."""
