"""Convert a small copy of each architecture in transformers' auto classes: `make sweep`."""
