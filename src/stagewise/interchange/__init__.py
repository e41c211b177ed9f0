"""Models to other formats, and from other boosters."""
