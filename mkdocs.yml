site_name: Tolman
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Training:
      - environments.md
      - sets.md
      - auto.md
      - algorithms.md
      - training.md
      - logs.md

      - judging.md
      - from-a-rule.md
      - troubleshooting.md
      - speed.md
      - resuming.md
      - from-stable-baselines3.md
  - Methods:
      - natural-gradients.md
      - off-policy.md
      - goals.md
      - bandits.md
  - Afterwards:
      - experiments.md
      - deployment.md
  - Extending:
      - new-agent.md
      - building-blocks.md
      - architecture.md
  - Evidence:
      - results.md
      - support.md
  - Reference:
      - reference/settings.md
      - reference/commands.md
      - reference/api.md
      - formats.md
