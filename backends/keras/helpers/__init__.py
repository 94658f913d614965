"""Functions that are copied into a model.py that calls them. irconv itself never imports them."""
