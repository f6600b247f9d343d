"""What any program needs of its machine: processes, signals, threads, files and the console."""
