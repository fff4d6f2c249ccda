"""The labels that a user gives."""
