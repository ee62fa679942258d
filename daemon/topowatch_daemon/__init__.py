"""The command line, the MQTT daemon and its metrics."""
