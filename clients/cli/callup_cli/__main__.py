from callup_cli.main import main

main()
