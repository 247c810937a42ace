from minidl.tasks.cli import main

main()
