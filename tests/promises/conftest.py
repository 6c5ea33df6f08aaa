import pytest

from .release import releases, serve


@pytest.fixture(scope="session", params=releases(), ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def serving(release, tmp_path_factory):
    """Today's server, with the bundles that the release exported."""
    with serve(release.unpack("bundles", tmp_path_factory.mktemp("bundles"))) as server:
        yield server
