"""What each inference engine does by default, and where it runs."""
