"""`lifelong serve`: a model behind HTTP."""
