"""From a sweep's settings to its cells, before anything is computed."""
