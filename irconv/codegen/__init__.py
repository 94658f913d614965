"""What the back ends that write Python source share: expressions, names, statements, the walk."""
