"""Small tools that several packages share. They know nothing of the rest of the harness."""
