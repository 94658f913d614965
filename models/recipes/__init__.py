"""The recipes that `irconv transplant --recipe NAME` knows."""
