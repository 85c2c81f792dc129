"""Finding a text's intent or task from what each task has left: sums over its rows, and no row."""
