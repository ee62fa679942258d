from topowatch_daemon.cli.main import main

main(prog_name="topowatch")
