from importlib.util import find_spec

import pytest

pytest.register_assert_rewrite("command_line", "reference", "torch_eager", "traces")

# These import PyTorch as they load. They are marked `models`, so a run without PyTorch would deselect them anyway.
collect_ignore_glob = [] if find_spec("torch") else ["test_torch_*.py"]
