"""The Keras back end."""
