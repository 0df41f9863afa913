from tests.eager import task_factory  # noqa: F401
