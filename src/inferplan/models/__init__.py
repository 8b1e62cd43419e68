"""Turn a name or a file into a list of layer descriptions."""
