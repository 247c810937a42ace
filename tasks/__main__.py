from minidl.tasks.cli.commands import main

main()
