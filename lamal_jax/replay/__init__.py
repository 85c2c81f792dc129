"""What is replayed of earlier tasks: pseudo samples that the model writes, or stored rows."""
