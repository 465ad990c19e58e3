from orbitwin.cli import main

main()
