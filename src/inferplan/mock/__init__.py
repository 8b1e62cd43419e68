"""A server that answers at the pace of a deployment that does not exist."""
