"""Networks in and out of Equinox and Flax."""
