import pytest

from support.guard import inside_a_guest  # noqa: F401

pytest.register_assert_rewrite("soak.scenarios", "soak.round", "soak.sentinel", "soak.leftovers")
