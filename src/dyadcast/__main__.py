from dyadcast.cli import main

main()
