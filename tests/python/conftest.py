import pytest

pytest.register_assert_rewrite("command_line", "reference", "traces")
