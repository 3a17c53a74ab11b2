import pytest
from pynetdicom.dimse import DIMSEServiceProvider


@pytest.fixture(autouse=True)
def pynetdicom_without_its_race(monkeypatch):
    """On a busy machine, the idle loop of a pynetdicom client can take the answer that its sender is waiting for."""
    get_msg = DIMSEServiceProvider.get_msg

    def only_for_who_waits(provider, block=False):
        return get_msg(provider, block) if block or provider.assoc.is_acceptor else (None, None)

    monkeypatch.setattr(DIMSEServiceProvider, "get_msg", only_for_who_waits)
