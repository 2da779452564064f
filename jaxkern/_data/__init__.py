"""The rows of a problem, their noise, and the checks that turn arguments into them."""
