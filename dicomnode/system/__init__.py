"""The process and its terminal: cores, memory, logs, console output and table files."""
