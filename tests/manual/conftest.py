from support.guard import inside_a_guest  # noqa: F401
