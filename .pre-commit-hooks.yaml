- id: prove
  name: prove
  description: Proves the models that prove.toml or [tool.prove] names.
  entry: whg-prove
  language: python
  # A model has any name, and a profile or a baseline can change its verdict too.
  always_run: true
  pass_filenames: false
