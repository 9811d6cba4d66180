"""From what a user asks for to finished runs."""
