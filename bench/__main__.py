from minidl.bench.cli import main

main()
