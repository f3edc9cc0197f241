import pytest

from support.projects import entered


@pytest.fixture
def project(tmp_path):
    with entered(tmp_path) as project:
        yield project
