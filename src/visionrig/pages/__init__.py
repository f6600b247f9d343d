"""HTML pages that need no other file, and in which the user's text stays text."""
