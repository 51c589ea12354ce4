import pytest

from memind_orchestrator.worker.aliases import Workspaces
from memind_orchestrator.worker.assignment import JobEnded
from memind_orchestrator.worker.config import load_config
from memind_schemas.errors import SetupError

TOP = 'root = "root"\n'
SITE = '[workspaces]\nsite = "site"\n'
COMMAND = '[adapters.command]\nenabled = true\nargv = ["true"]\n'
VALID = TOP + SITE + COMMAND


@pytest.fixture
def load(tmp_path, monkeypatch):
    (tmp_path / "root/site/inner").mkdir(parents=True)
    (tmp_path / "root/other").mkdir()
    (tmp_path / "root/site-2").mkdir()
    (tmp_path / "root/link").symlink_to(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MEMIND_ORCHESTRATOR_WORKER_TOKEN", "the-worker-token")
    monkeypatch.setenv("COPIED_TOKEN", "the-worker-token")

    def load(text, encoding="utf-8"):
        (tmp_path / "worker.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "worker.toml")

    return load


def test_the_defaults_are_one_confined_job_at_a_time(load, tmp_path):
    config = load(VALID)
    assert (config.id, config.concurrency, config.confinement) == (None, 1, "bubblewrap")
    assert config.workspaces["site"].folder == tmp_path / "root/site"


@pytest.mark.parametrize("encoding", ["utf-8-sig"])
def test_a_file_saved_on_windows_loads(load, encoding):
    assert load(VALID.replace("\n", "\r\n"), encoding) == load(VALID)


def test_letter_case_is_ignored_in_keys_and_kept_in_names(load):
    config = load(
        'Root = "~/root"\n[Workspaces]\nSite-A = "site"\n'
        '[ADAPTERS.Command]\nEnabled = true\nARGV = ["true"]\nenv.MixedCase = "x"\n'
    )
    assert list(config.workspaces) == ["Site-A"]
    assert config.adapters["command"].env == {"MixedCase": "x"}


def test_a_workspace_takes_the_rules_that_it_does_not_set_from_the_top_of_the_file(load):
    text = (
        'verify = [["make"]]\nexclude = ["*.log"]\n' + TOP + SITE + 'other = {Path = "other", Verify = []}\n'
    )
    site, other = (each.settings for each in load(text + COMMAND).workspaces.values())
    assert (site.verify, site.exclude) == ([["make"]], ["*.log"])
    assert (other.verify, other.exclude) == ([], ["*.log"])


def test_a_pattern_serves_folders_that_appear_later(load, tmp_path):
    special = 'site-2 = {path = "site-2", exclude = ["x"]}\n'
    workspaces = Workspaces(load(TOP + '[workspaces]\n"site-*" = "site-*"\n' + special + COMMAND).workspaces)
    (tmp_path / "root/site-new").mkdir()
    assert workspaces.locate("site-new").folder == tmp_path / "root/site-new"
    assert workspaces.locate("site-2").settings.exclude == ["x"]
    assert {folder.name for folder in workspaces.folders()} == {"site-2", "site-new"}


@pytest.mark.parametrize(
    ("alias", "code"),
    [
        ("w-..", "unknown_workspace"),
        ("w-.", "unknown_workspace"),
        ("w-", "unknown_workspace"),
        ("w-link", "workspace_unavailable"),
        ("w-absent", "workspace_unavailable"),
    ],
)
def test_a_pattern_reaches_nothing_but_its_own_folders(load, alias, code):
    workspaces = Workspaces(load(TOP + 'workspaces."w-*" = "*"\n' + COMMAND).workspaces)
    with pytest.raises(JobEnded) as ended:
        workspaces.locate(alias)
    assert ended.value.result.error_code == code


def test_a_program_is_found_beside_the_file(load, tmp_path):
    (tmp_path / "run").touch(mode=0o755)
    assert load(VALID.replace('"true"', '"./run"')).adapters["command"].argv == [str(tmp_path / "run")]


def test_an_adapter_that_is_off_needs_neither_program_nor_key(load):
    config = load(VALID + '[adapters.aider]\nprogram = "./absent"\napi_key_env = "ABSENT_KEY"\n')
    assert list(config.adapters) == ["command"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("root = ", "not valid TOML"),
        (SITE + COMMAND, "root: is required"),
        ("concurency = 2\n" + VALID, "concurency: unknown key"),
        ("concurrency = 0\n" + VALID, "concurrency: Input should be greater"),
        ('ROOT = "root"\n' + VALID, '"root" is given twice'),
        (TOP + SITE, "adapters: none is enabled"),
        (VALID.replace("enabled", "enable"), "adapters.command.enable: unknown key"),
        (VALID + "[adapters.aidr]\n", "adapters.aidr: no such adapter; choose from acp, aider, command"),
        (VALID.replace('"true"', '"./absent"'), "adapters.command.argv: no executable"),
        (VALID + "limits.memory = 1\n", "adapters.command.limits.memory: unknown key"),
        (VALID + 'secret_env = ["ABSENT_KEY"]\n', "variable ABSENT_KEY is not set"),
        (VALID + 'secret_env = ["MEMIND_ORCHESTRATOR_WORKER_TOKEN"]\n', "never given to an agent"),
        (VALID + 'env.MEMIND_ORCHESTRATOR_URL = "x"\n', "never given to an agent"),
        (VALID + 'secret_env = ["COPIED_TOKEN"]\n', "one of the orchestrator's own secrets"),
        (VALID + '[adapters.aider]\napi_key = "x"\n', "adapters.aider.api_key: unknown key"),
        (TOP + 'workspaces.a = ".."\n' + COMMAND, "workspaces.a: .* outside the root"),
        (TOP + 'workspaces.a = "link"\n' + COMMAND, "workspaces.a: .* outside the root"),
        (TOP + 'workspaces.a = "absent"\n' + COMMAND, "workspaces.a: .* not a directory"),
        (TOP + SITE + 'inner = "site/inner"\n' + COMMAND, "workspaces.inner: .* overlaps"),
        (
            TOP + SITE + 'between = "site-2"\ninner = "site/inner"\n' + COMMAND,
            "workspaces.inner: .* overlaps",
        ),
        (TOP + SITE + 'same = "site"\n' + COMMAND, "workspaces.same: .* overlaps"),
        ('verify = ["pytest -q"]\n' + VALID, "verify.0: each check is a list of words"),
        ('copies.dir = "root/site/copies"\n' + VALID, "workspaces.site: .* overlaps"),
        (TOP + 'workspaces.a = {path = "site", read_only = ["../x"]}\n' + COMMAND, "inside the workspace"),
        (VALID + "in_place = true\nisolated = true\n", "cannot be isolated"),
        (TOP + 'workspaces."a-*" = "site"\n' + COMMAND, "must have one"),
        (TOP + 'workspaces."a-*-*" = "a-*-*"\n' + COMMAND, "should match pattern"),
        (TOP + 'workspaces."a-*" = "*/../.."\n' + COMMAND, "outside the root"),
        (TOP + SITE + '"a-*" = "site/*"\n' + COMMAND, "workspaces.site: .* overlaps"),
        (TOP + 'workspaces = {"a-*" = "site-*", "b-*" = "si*"}\n' + COMMAND, "overlaps the workspace b-"),
        ('root = "."\nworkspaces."*" = "*"\n' + COMMAND, "overlaps .*worker.toml"),
        (TOP + SITE + 'SITE = "other"\n' + COMMAND, "workspaces.SITE: .* given twice"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_key(load, text, complaint):
    with pytest.raises(SetupError, match=rf"worker\.toml: .*{complaint}"):
        load(text)


@pytest.mark.parametrize("variable", ["MEMIND_ORCHESTRATOR_DATA_DIR", "XDG_DATA_HOME", "HOME"])
def test_a_workspace_may_not_hold_the_data_directory(load, tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, str(tmp_path / "root/site/inner"))
    with pytest.raises(SetupError, match=r"workspaces\.site: .* overlaps"):
        load(VALID)


@pytest.mark.parametrize("key", ["sk-pasted-key", "gsk_pastedKey"])
def test_a_key_pasted_in_place_of_its_name_is_not_echoed(load, key):
    with pytest.raises(SetupError) as refused:
        load(VALID + f'secret_env = ["{key}"]\n')
    assert key not in str(refused.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SetupError, match=r"absent\.toml: No such file"):
        load_config(tmp_path / "absent.toml")


def test_a_file_in_another_encoding_is_refused_by_name(load):
    with pytest.raises(SetupError, match="not UTF-8"):
        load(VALID, "utf-16")
