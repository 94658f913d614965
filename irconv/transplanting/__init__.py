"""Put a model's weights into another model of the same network. `pipeline` is the way through."""
