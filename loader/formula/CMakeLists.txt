# Formulas work on series, and know nothing of sources.
