"""The layers, a file for each kind. Users import them from `jaxtp.layers`."""
