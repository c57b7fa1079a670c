import pytest

from tests.support.github.scene import open_scene


@pytest.fixture
def scene(coordinator, tmp_path, request):
    """A project on the stand-in for GitHub. `scenes` gives it options."""
    with open_scene(coordinator, tmp_path, getattr(request, "param", {})) as scene:
        yield scene
