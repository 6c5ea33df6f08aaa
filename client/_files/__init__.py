"""Long jobs on files, made of calls that are short enough to be made again."""
