"""How a busy replica keeps its pace: shared writes, and limits on what it lets in at once."""
