"""Other frameworks, each imported only when it is asked for."""
