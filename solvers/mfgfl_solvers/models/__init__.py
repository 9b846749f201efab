"""The models that tables fit: their value, gradient and Hessian-vector product over chosen rows."""
