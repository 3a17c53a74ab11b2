import pytest

from dicomnode.errors import UsageError
from dicomnode.pipeline import load_pipeline
from dicomnode.settings.model import load_settings
from dicomnode.settings.peers import Waits
from tests.support.processes import ROOT


def from_text(folder, text, **flags):
    (folder / "node.toml").write_text(text, encoding="utf-8")
    return load_settings(folder / "node.toml", **flags)


def test_the_defaults_are_loopback_and_the_designed_waits():
    settings = load_settings()
    assert (str(settings.bind), settings.port, settings.ae_title) == ("127.0.0.1", 11112, "DICOMNODE")
    assert list(settings.waits_for("ANY").model_dump().values()) == [900, 600, 30, 2]


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("DICOMNODE_PORT", "2")
    monkeypatch.setenv("DICOMNODE_AE_TITLE", "ENV")
    monkeypatch.setenv("DICOMNODE_WAITS__PAUSED_S", "7")
    text = '\ufeffport = 1\nae_title = "FILE"\ndata_dir = "d"\nsend_to = "A@[::1]:4"\n[waits]\ncomplete_s = 5'
    settings = from_text(tmp_path, text, ae_title="FLAG", port=None)
    assert (settings.port, settings.ae_title, settings.data_dir) == (2, "FLAG", tmp_path / "d")
    assert (settings.waits.paused_s, settings.waits.complete_s, settings.send_to[0].host) == (7, 5, "::1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prot = 1", "prot: unknown key"),
        ("port = 70000", "port: Input should be less"),
        ('send_to = ["PACS:104"]', "send_to.0: 'PACS:104' is not of the form AE@HOST:PORT"),
        ('ae_title = "SEVENTEEN_LETTERS"', "ae_title: .* not an AE title"),
        ("[waits]\ncomplete_s = -1", "waits.complete_s"),
        ("port = ", "not valid TOML.*line 1|not valid TOML.*end of document"),
        ('bind = "0.0.0.0"', r"list each allowed sender"),
        ('[[destinations]]\nname = "A"', "destinations.0: give exactly one of address"),
        ('[[destinations]]\nname = "A"\nstow_url = "http://u:secret@localhost"', "stow_url: .*`authorization`"),
        ('[[destinations]]\nname = "A"\naddress = "A@localhost:1"\n' * 2, "two are named 'A'"),
        ('[series.seg]\ndescription = "Prostate"', "series.seg.description: it must say 'AI' and 'research'"),
        ('[web]\nbind = "0.0.0.0"', r"web: .* needs \[web.users\] and \[web.tls\]"),
        ('[web.users]\nreader = "plain"', "web.users.reader: it is not a password hash"),
        ('send_to = ["A@localhost:1"]\nreplay_to = "B@localhost:1"', "must never reach the PACS"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        from_text(tmp_path, text)


def test_a_bad_pipeline_or_analysis_setting_is_named():
    with pytest.raises(UsageError, match="no 'knee'; installed are: prostate"):
        load_pipeline("knee", {})
    with pytest.raises(UsageError, match="extension_rule: Input should be 'depth' or 'paper'"):
        load_pipeline("prostate", {"extension_rule": "strict"})


def test_off_loopback_only_listed_callers_get_in(tmp_path):
    settings = from_text(tmp_path, 'bind = "0.0.0.0"\n[[callers]]\nae_title = "MR1"\naddress = "192.0.2.0/24"')
    assert settings.why_refused("MR1", "192.0.2.7") is None
    assert settings.why_refused("MR1", "198.51.100.7")
    assert settings.why_refused("MR2", "192.0.2.7")


def test_the_example_configuration_loads():
    settings = load_settings(ROOT / "deploy" / "dicomnode.toml")
    assert settings.waits == Waits()
    assert load_pipeline(settings.pipeline, settings.analysis).settings.extension_rule == "depth"
