import pytest

import tolman
from tests.tasks import Counter
from tolman import TolmanError


@pytest.mark.parametrize("workers", [0, 1])
def test_a_callback_logs_stops_and_sets_a_curriculum_that_survives_a_resume(train, workers):
    def curriculum(progress):
        progress.log(level=progress.steps // 64)
        progress.set_env(pay=3.0)
        progress.stop()

    run = train(Counter, env_args={"length": 20}, callback=curriculum, workers=workers)
    assert (run.steps, run.metrics[0]["level"]) == (64, 1)
    # The episodes under way keep their pay, so each environment has 20, 20, 60 by step 64.
    assert tolman.resume(run.path, callback=False, progress=False).metrics[1][
        "episode_return"
    ] == pytest.approx(100 / 3)


def test_set_env_refuses_an_unknown_attribute(train):
    with pytest.raises(TolmanError, match="Did you mean 'length'"):
        train(Counter, callback=lambda progress: progress.set_env(lenght=3))
