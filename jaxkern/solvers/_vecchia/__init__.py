"""The solver that conditions each row on a few others near it."""
