from manyclass.cli.main import main

main()
