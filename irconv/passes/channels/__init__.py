"""What the passes that fold something per channel into weights share."""
