"""Writers: each turns the IR into one kind of artifact, and can run what it wrote."""
