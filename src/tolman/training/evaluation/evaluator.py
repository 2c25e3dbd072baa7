"""The evaluations that a run makes while it trains."""

from tolman.envs.source import EnvSource
from tolman.envs.spaces import require_same_spaces
from tolman.runtime.errors import warn
from tolman.runtime.policy import Policy
from tolman.training.evaluation.play import Evaluation, EvaluationOptions, play
from tolman.training.random_streams import Stream
from tolman.training.setup.options import RunOptions


class Evaluator:
    """Plays a run's policy on its validation environment, on the same episodes every time."""

    def __init__(self, options: RunOptions, training: EnvSource) -> None:
        is_same_env = options.eval_env is None or options.eval_env is options.env
        is_shared = is_same_env and not options.eval_env_args
        self._options = options
        self._source = training if is_shared else options.eval_source(cluster=training.cluster)
        self.only_at_end = is_shared and training.is_only_instance
        """Whether evaluating would disturb training, because both use the one instance."""
        if options.eval_every:
            require_same_spaces(training.spaces, self._source.spaces, "the validation environment")
            if self.only_at_end:
                cure = "Give a factory, or an eval_env."
                warn(f"{training.name} is evaluated only at the end. {cure}")

    def evaluate(self, policy: Policy) -> Evaluation:
        run, source = self._options, self._source
        options = EvaluationOptions(
            episodes=run.eval_episodes, seed=run.seed, stream=Stream.VALIDATION, track=run.tracked,
            max_steps=run.eval_max_steps, workers=run.workers if source.supports_workers else 0,
            worker_timeout=run.worker_timeout,
        )  # fmt: skip
        return play(policy, source, options)

    def close(self) -> None:
        self._source.close()
