"""The inputs that models are compared on: the user's own, and synthetic ones."""
