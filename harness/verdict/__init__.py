"""The float64 audit: allowances, causes, expectations."""
