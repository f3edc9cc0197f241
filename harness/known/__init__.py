"""Known differences: their record, and the one matcher that holds a finding against it."""
