"""One run. Three nouns describe it:

- `RunOptions`, in `setup/options.py`, is what the user asked for.
- `RunSpec`, in `setup/spec.py`, joins those options with an agent and an environment.
- `Trainer`, in `trainer.py`, carries a `RunSpec` out, one iteration at a time.

To read from the top down, begin at `launch.py`, which starts or resumes a run. It has
`setup/build.py` make a `Trainer`. The trainer moves a `TrainState` (`state.py`) forward with one of
the `loops/`, scores the policy with `evaluation/`, and writes the run's folder with `storage/`.
The user gets a `Run` (`run.py`), which reads that folder.
"""
