"""Reads checkpoints in folders and on the Hugging Face Hub. Of weight files, only the headers are read."""
