"""A frozen expert for each task, and the router that chooses among them from hashed counts."""
