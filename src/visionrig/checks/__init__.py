"""What is refused before the first step: wrong settings, and data or a task that does not fit them."""
