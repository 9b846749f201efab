"""Reading files and Python objects into columns of cells, and cells into numbers and labels."""
