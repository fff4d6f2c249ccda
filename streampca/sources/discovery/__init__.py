"""From what a user gave as sources to a list of parts. No pixel is read."""
