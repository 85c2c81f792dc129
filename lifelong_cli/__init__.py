"""The commands and the Python API (`lifelong_cli.api`): the one package that knows both systems."""
