from pestscout.cli.app import main

main()
