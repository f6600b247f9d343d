"""Tables and plots from run folders. Nothing here imports torch."""
