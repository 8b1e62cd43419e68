"""Whether the mock still looks like the real APIs: by their packages' types, and by a live endpoint."""
