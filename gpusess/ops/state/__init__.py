"""Variables, the ops that update them, and checkpoints."""
