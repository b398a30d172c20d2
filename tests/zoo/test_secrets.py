"""Passwords and keys reach the code that needs them, and no file or log line."""

import pickle
import re
import sys
from pathlib import Path
from zipfile import ZipFile

import optuna
import pytest

from sb3_banana.storage.plain_data import encode
from sb3_banana.storage.secrets import is_masked, masked
from tests.ddqn.toys import Scripted

SECRET = "hunter2"
STORAGE = f"postgresql://me:{SECRET}@db/study"
CONF = "Scripted-v0:\n  policy: MlpPolicy\n  n_timesteps: 20\n"
OPTIONS = ("--env-kwargs", f"api_key:'{SECRET}'", f"feed:'https://me:{SECRET}@prices/today'")


class Market(Scripted):
    def __init__(self, api_key, feed):
        assert api_key == SECRET and SECRET in feed
        super().__init__(scores=[3.0])


@pytest.fixture
def run(train, scripted, monkeypatch, capfd):
    """Train, check that nothing gives the secret away, and return the zip and the output."""
    scripted(Market)

    def checked(*arguments, conf=CONF):
        monkeypatch.setattr(sys, "orig_argv", ["python", *map(str, arguments)])
        path, output = train(*arguments, env="Scripted-v0", conf=conf), "".join(capfd.readouterr())
        contents = {file: file.read_bytes() for file in Path("logs").rglob("*.*")}
        contents |= {file: ZipFile(file).read("data") for file in Path("logs").rglob("*.zip")}
        assert contents and [file for file in contents if SECRET.encode() in contents[file]] == []
        assert SECRET not in output
        return path, output

    return checked


@pytest.mark.parametrize(
    ("value", "safe"),
    [
        ("postgresql+psycopg://me:p@ss:w/rd@db:5432/study", "postgresql+psycopg://me:***@db:5432/study"),
        ("mysql://db/study?user=me&password=abc&ssl=1", "mysql://db/study?user=me&password=***&ssl=1"),
        (["api_key:'a b'", "size:3"], ["api_key:***", "size:3"]),
        ({"login": {"authToken": "abc"}, "secret_rooms": 2}, {"login": {"authToken": "***"}, "secret_rooms": 2}),
        ("http://db:8080/me@home", "http://db:8080/me@home"),
    ],
)
def test_secrets_are_masked_and_all_else_is_left(value, safe):
    assert (masked(value), is_masked(safe)) == (safe, safe != value)


RANDOM = "".join(f"{letter}{index % 7}" for index, letter in enumerate("aQzXbRtYuWmK"))
SECRETS = [
    *[(name, SECRET) for name in ("openai_key", "jwt", "cookie", "hf_token", "token", "clientSecret", "pwd", "key")],
    *[(name, SECRET) for name in ("AWS_SECRET_ACCESS_KEY", "session_id", "passcode", "credentials", "dsn", "bearer")],
    *[("password", 12), ("pin", 4321), ("auth", ("me", SECRET)), ("api_key", SECRET.encode()), ("license", RANDOM)],
    *[
        ("url", f"https://{SECRET}@host/x"),
        ("url", f"https://host/x?key={SECRET}&a=1"),
        ("hook", f"https://h/{RANDOM}"),
    ],
    *[("headers", {"X-Api-Key": SECRET}), ("header", f"Bearer {SECRET}xy"), ("database", f"Server=a;Pwd={SECRET};")],
    *[("model", f"sk-{SECRET}abcdefg"), ("login", f"eyJ{SECRET}.abc.def"), ("flags", ["--password", SECRET])],
    ("pem", f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}"),
]
SETTINGS = [
    *[("player_token", "O"), ("secret_rooms", 2), ("secret", 42), ("obs_key", "image"), ("key_color", "yellow")],
    *[("has_key", True), ("max_tokens", 4096), ("desc", ["SFFF", "***F"]), ("puzzle", "530070000600195000098000060")],
    *[("board", "rnbqkbnr/pp2pp1p/8/8/8/8/P1P1P1PP/RNBQKBNR w"), ("data", f"/data/{RANDOM}"), ("reward_pass", -0.5)],
    *[
        ("task", "MiniGrid-ObstructedMaze-2Dlhb-v0"),
        ("url", "postgresql://optuna@db/study"),
        ("name", "hf_experiment_two"),
    ],
]


@pytest.mark.parametrize(("name", "value"), SECRETS + SETTINGS, ids=str)
def test_name_and_value_together_decide_for_the_zip_the_folder_and_the_log(name, value):
    is_secret = (name, value) in SECRETS
    assert (encode(name, value) == {":missing:": "it is secret"}) == is_secret
    for form in ({name: value}, f"{name}:{value!r}"):
        assert (masked(form) != form) == is_masked(masked(form)) == is_secret
        assert not is_secret or not re.search(f"{SECRET}|{RANDOM}|12|4321", str(masked(form)))


def test_a_run_keeps_no_secret_and_asks_for_it_again(run):
    path, output = run(*OPTIONS, "--storage", STORAGE)
    assert "Saved agent:    3.00" in output
    assert "postgresql://me:***@db/study" in (path.parent / "Scripted-v0/command.txt").read_text()
    with pytest.raises(ValueError, match=r"api_key.*--env-kwargs"):
        run("-i", path, conf=None)
    assert run("-i", path, *OPTIONS, conf=None)[0] != path


def test_secrets_in_the_yaml_stay_out_of_the_run_folder(run):
    run(conf=CONF + f"  env_kwargs:\n    api_key: {SECRET}\n    feed: ftp://me:{SECRET}@prices\n")


def test_a_search_keeps_the_password_out_of_its_report_and_its_study(run, monkeypatch):
    opened, database = [], optuna.storages.RDBStorage("sqlite:///study.db")  # stands in for the server
    monkeypatch.setattr("sb3_banana.zoo.search.RDBStorage", lambda address: opened.append(address) or database)
    run(*OPTIONS, "-optimize", "--storage", STORAGE, "--study-name", "s", "--n-trials", 1, "--no-optim-plots")
    assert opened == [STORAGE] and SECRET.encode() not in Path("study.db").read_bytes()
    assert len(list(Path("logs/ddqn").glob("report*"))) == 2


@pytest.mark.parametrize("storage", ["sqlite:///study.db", "study.log"])
def test_the_report_of_a_search_still_opens(run, storage):
    run(*OPTIONS, "-optimize", "--storage", storage, "--study-name", "s", "--n-trials", 1, "--no-optim-plots")
    assert pickle.loads(next(Path("logs/ddqn").glob("report*.pkl")).read_bytes()).best_value == 3
