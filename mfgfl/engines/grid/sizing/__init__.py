"""Choosing the box and the points, within a budget."""
