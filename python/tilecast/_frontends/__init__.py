"""Front ends: each translates one kind of model into calls on the graph builder."""
