"""`fit`, the `Model` that it returns, and its file."""
