"""The public entry points of the two jobs, which join a method to its input and its result."""
