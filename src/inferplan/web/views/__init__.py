"""Results as HTML. A page shows a view beside its form, and a report is the same view in a file."""
