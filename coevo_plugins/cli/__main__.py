from coevo_plugins.cli import main

main()
