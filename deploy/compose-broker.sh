#!/bin/sh
# Starts the broker of compose.yaml: secure.conf without TLS, since its port stays on this machine, and with
# the passwords of the environment. The arguments are the folder of secure.conf, and one for the database.
set -eu
umask 077
cd "$(mktemp -d)"

# On standard input, since any user of the machine can see a program's arguments.
add_user() { printf '%s\n' "$2" "$2" | mosquitto_passwd passwords "$1" > /dev/null; }
touch passwords
add_user topowatch "$DAEMON_PASSWORD"
add_user gateway "$GATEWAY_PASSWORD"
add_user operator "$OPERATOR_PASSWORD"
[ -z "${GATEWAY2_PASSWORD:-}" ] || add_user gateway2 "$GATEWAY2_PASSWORD"
[ -z "${RECORDER_PASSWORD:-}" ] || add_user recorder "$RECORDER_PASSWORD"

cp "$1/acl" .
sed -e 's/^listener .*/listener 1883/' -e '/^certfile /d' -e '/^keyfile /d' "$1/secure.conf" > mosquitto.conf
echo "persistence_location $2/" >> mosquitto.conf
exec mosquitto -c mosquitto.conf
