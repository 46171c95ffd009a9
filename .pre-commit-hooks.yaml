- id: prove
  name: prove
  description: Proves the models that prove.toml or [tool.prove] names.
  entry: whg-prove
  language: python
  # A model has any name, and a profile or a baseline can change its verdict too.
  always_run: true
  pass_filenames: false
  # With none named, it would run again at commit-msg, post-checkout and any other stage that is installed.
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: 3.2.0
