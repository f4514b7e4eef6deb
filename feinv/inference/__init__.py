"""Problems and the algorithms that solve them, written against `feinv.core` alone."""
