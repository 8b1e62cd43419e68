"""Results as figures, for reports and the web app alike."""
