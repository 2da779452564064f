"""`learn`, and the searches that drive it."""
