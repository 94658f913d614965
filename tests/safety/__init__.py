"""What a hostile file, or a failing machine, cannot do."""
