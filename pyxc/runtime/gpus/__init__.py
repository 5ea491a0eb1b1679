"""GPUs: finding one, what it can do, and its memory."""
