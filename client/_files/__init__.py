"""Translates files and folders, in calls that are short enough to be made again."""
