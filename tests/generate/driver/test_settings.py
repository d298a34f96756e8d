import json
import re

import pytest
from kernelgrove.cli.main import app
from kernelgrove.generate import Settings, load_settings
from kernelgrove.generate.driver.settings import continued, refuse_conflicts
from kernelgrove.schemas import InputError, Started
from typer.testing import CliRunner

CONFIG = (
    'model = "big"\nrounds = 7\nids = "1-3,9"\nmax-bytes = "1MB"\n[models.big]\ninput-price = 1.5\noutput_price = 6\n'
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_options_override_a_config_however_it_was_saved(tmp_path, encoding):
    (config := tmp_path / "run.toml").write_text(CONFIG, encoding, newline="\r\n")
    settings = load_settings(config, rounds=2, ideas=None, max_cost=5)
    assert (settings.rounds, settings.ideas, settings.ids, settings.model) == (2, 3, (1, 2, 3, 9), ("big",))
    assert settings.of_model("big").cost(1_000_000, 500_000) == 4.5


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("roudns = 3", "roudns: no such setting; did you mean rounds?"),
        ("[models.m]\ninput_prise = 1", "did you mean input_price?"),
        ("[models.m]\nrounds = 1", "belongs above the first [table]"),
        ("input_price = 1", 'belongs under [models."NAME"]'),
        ("api_key = 'secret'", "keys come from the environment"),
        ("rounds = -1", "rounds: Input should be greater than or equal to 0"),
        ("rounds = ", "is not TOML"),
        ("batch = true", "--batch is for a model"),
        ("model = 'm'\nmax_cost = 3", "--max-cost needs prices"),
        ("model = 'm'\nbase_url = 'localhost:8000'", "must begin with http"),
    ],
)
def test_a_bad_config_is_explained(tmp_path, text, words):
    (config := tmp_path / "run.toml").write_text(text)
    with pytest.raises(InputError, match=re.escape(words)):
        load_settings(config)


def started_with(settings):
    return Started(time=0, command="run", kernelgrove="", verify=settings.for_verifier(), settings=settings.for_log())


def resume(before, now, answered=("a",)):
    old = started_with(Settings(**{"model": "a"} | before).on("cuda"))
    new = continued(Settings(**{"model": "a"} | now), [old], print).on(now.get("device", "cuda"))
    refuse_conflicts(new, started_with(new), old, answered)
    return True


@pytest.mark.parametrize(
    "change",
    [
        {"device": "cpu"},
        {"precision": "fp32"},
        {"mode": "eval"},
        {"branches": 5},
        {"seed": 1},
        {"model": "b"},
        {"model": ()},
    ],
)
def test_a_conflicting_setting_is_refused_by_name(change):
    with pytest.raises(InputError, match=f"was made with --{next(iter(change))} "):
        resume({}, change)


def test_what_may_change():
    assert resume({}, {"rounds": 9, "searches": 4, "max_tokens": 10, "timeout": 5, "batch": True})
    assert resume({"model": "misspelt"}, {}, answered=())
    assert resume({"idea_model": "misspelt"}, {"idea_model": "b"})


def test_a_table_for_another_model_may_be_a_misspelt_one():
    with pytest.raises(InputError, match=r'has \[models."mien"\] but no \[models."mine"\]'):
        load_settings(model="mine", models={"mien": {"base_url": "http://127.0.0.1:1"}})
    assert load_settings(model="mine", models={"mien": {}, "mine": {}}).model == ("mine",)


def test_a_later_command_keeps_what_it_leaves_out():
    prices = {"m": {"input_price": 1, "output_price": 1}}
    started = started_with(Settings(model="m", models=prices, ideas=5, max_cost=9, rounds=2, mode="eval").on("cpu"))
    later = continued(Settings(model="m", models=prices, rounds=3), [started], print)
    assert (later.ideas, later.max_cost, later.mode, later.rounds) == (5, 9, "eval", 3)
    with pytest.raises(InputError, match="--max-cost needs prices"):
        continued(Settings(model="m"), [started], print)


@pytest.mark.parametrize(
    "typed", ["5M", "5m", "5,000,000", "5_000_000", "5 000 000", "5e6", "5000k", "0.005B", 5000000]
)
def test_amounts_as_people_type_them(typed):
    assert load_settings(max_tokens=typed).max_tokens == 5_000_000


@pytest.mark.parametrize("typed", ["1,5M", "5.000.000", "50,00", "M", "", "5MB", "-5M", "1.5", "0"])
def test_an_amount_that_is_unclear_is_refused(typed):
    with pytest.raises(InputError, match="--max-tokens"):
        load_settings(max_tokens=typed)


def test_repeated_options_add_up(tmp_path):
    chosen = ["--level", "1", "--level", "2", "--ids", "1", "--ids", "3-4", "--max-tokens", "5M"]
    done = CliRunner().invoke(app, ["run", "--out", str(tmp_path), "--dry-run", "--json", *chosen])
    assert json.loads(done.stdout)["problems"] == 6


def test_batch_is_kept_until_it_is_turned_off():
    started = started_with(Settings(model="m", batch=True).on("cpu"))
    assert continued(Settings(model="m"), [started], print).batch
    assert not continued(Settings(model="m", batch=False), [started], print).batch
