"""Showing `Results`: the page with its figures and files, and the console."""
