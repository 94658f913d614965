from irconv.cli import main

main()
