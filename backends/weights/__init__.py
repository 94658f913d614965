"""The files of weights that `transplant` writes, and the models that it fills."""
