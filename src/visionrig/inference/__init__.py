"""Using a stored run: to go on with it, repeat it, score it, predict with it or export it."""
