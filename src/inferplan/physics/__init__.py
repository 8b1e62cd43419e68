"""Where memory goes, and how long one step takes."""
