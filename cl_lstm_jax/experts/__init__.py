"""`routed`'s slot experts: which one a row goes to, what each keeps, and training a stage's new ones."""
