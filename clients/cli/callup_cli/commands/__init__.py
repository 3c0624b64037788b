"""The click commands, one module per resource. `main.SUBCOMMANDS` lists their entry points."""
