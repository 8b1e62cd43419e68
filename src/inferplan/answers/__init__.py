"""One module for each question that inferplan answers."""
