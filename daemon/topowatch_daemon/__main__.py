from topowatch_daemon.cli import main

main(prog_name="topowatch")
