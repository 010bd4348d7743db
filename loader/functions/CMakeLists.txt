# The functions that func measures.
