"""Results as text and HTML. This is the only place that formats a number."""
