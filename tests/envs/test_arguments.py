import warnings

import pytest

import tolman
from tests.tasks import Counter
from tolman import TolmanError, TolmanWarning
from tolman.envs.source import EnvSource


class Shop(Counter):
    def __init__(self, code, rate=1.0, is_open=True, cap=None, hours=(9, 17)):
        super().__init__()
        self.code, self.pay, self.is_open = code.strip(), rate / 2, is_open
        self.cap, self.hours = cap and cap / 2, hours


@pytest.mark.parametrize(
    ("env", "args", "advice"),
    [
        ("Pendulum-v1", {"g": "9,81"}, "g is the text '9,81'"),
        ("CartPole-v1", {"max_episode_steps": "20"}, "max_episode_steps = 20"),
        (Shop, {"code": "007", "cap": "1e-3"}, "^In env_args, cap is .* cap = 0.001. With"),
    ],
)
def test_text_that_breaks_the_environment_is_named(env, args, advice):
    with pytest.raises(TolmanError, match=advice):
        EnvSource.of(env, args)


@pytest.mark.parametrize("word", ["false", "False", "no", "off", "0"])
def test_text_is_read_as_the_kind_of_thing_that_its_default_is(word):
    args = {"code": "12", "is_open": word, "rate": "3", "hours": "[8, 12]"}
    shop = EnvSource.of(Shop, args).stock.first
    assert (shop.code, shop.is_open, shop.pay, shop.hours) == ("12", False, 1.5, [8, 12])


@pytest.mark.parametrize("name", ["Pendulum-v1", "tolman/Pendulum-v1"])
def test_an_ids_argument_is_read_so_too(name):
    assert EnvSource.of(name, {"g": "9.81"}).recipe.args == {"g": 9.81}


def test_text_that_is_meant_stays_text():
    with warnings.catch_warnings(action="error"):
        assert EnvSource.of(Shop, {"code": "007"}).stock.first.code == "007"


def test_text_is_not_blamed_for_another_error():
    with pytest.raises(TolmanError, match="unexpected keyword argument 'colour'"):
        EnvSource.of(Shop, {"code": "007", "colour": 1}).open_pool(1)


class Lenient(Counter):
    def __init__(self, length=4, **more):
        super().__init__(length, pay=more.get("wage", 1.0) + ("bonus" in more))


class Keeping(Counter):
    def __init__(self, length=4, **more):
        super().__init__(length)
        self.more = more


def returns(env, **args):
    return tolman.evaluate(lambda _: 0, env, env_args=args, episodes=1).returns


@pytest.mark.parametrize(("typed", "meant"), [("lenght", "length"), ("Wages", "wage")])
def test_a_mistyped_name_that_kwargs_would_swallow_is_refused(train, typed, meant):
    message = f"never reads the argument '{typed}'. Did you mean '{meant}'"
    with pytest.raises(TolmanError, match=message):
        returns(Lenient, **{typed: 2})
    for option in ("env_args", "eval_env_args"):
        with pytest.raises(TolmanError, match=message):
            train(Lenient, **{option: {typed: 2}})


def test_a_name_that_is_meant_for_another_program_is_only_pointed_out():
    with pytest.warns(TolmanWarning, match="change nothing: colour"):
        assert returns(Lenient, length=2, wage=3, bonus=1, colour="red") == [8]


def test_a_name_that_the_environment_may_read_later_is_left_alone():
    with warnings.catch_warnings(action="error"):
        assert returns(Keeping, lengths=2) == [4]
