# topowatch with a broker, Prometheus and Grafana, reachable from this machine only. See docs/deploy.md.
name: topowatch

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

services:
  mosquitto:
    <<: *confined
    image: eclipse-mosquitto:2.0.22
    user: "1883:1883"
    entrypoint: [sh, /deploy/compose-broker.sh, /deploy/mosquitto, /mosquitto/data]
    command: []
    environment:
      DAEMON_PASSWORD: ${DAEMON_PASSWORD:?set it in deploy/.env}
      GATEWAY_PASSWORD: ${GATEWAY_PASSWORD:?set it in deploy/.env}
      OPERATOR_PASSWORD: ${OPERATOR_PASSWORD:?set it in deploy/.env}
      # These users exist only if they are given a password.
      GATEWAY2_PASSWORD:
      RECORDER_PASSWORD:
    volumes:
      - ./compose-broker.sh:/deploy/compose-broker.sh:ro
      - ./mosquitto:/deploy/mosquitto:ro
      - mosquitto:/mosquitto/data
    networks: [feed]
    ports: ["127.0.0.1:1883:1883"]

  topowatch:
    <<: *confined
    build: {context: .., dockerfile: deploy/Dockerfile}
    command:
      - serve
      - --config=/etc/topowatch/topowatch.toml
      - --broker=mqtt://mosquitto:1883
      - --username=topowatch
      - --state-dir=/var/lib/topowatch
      - --http=0.0.0.0:9470
    environment:
      TOPOWATCH_PASSWORD: ${DAEMON_PASSWORD:?set it in deploy/.env}
    volumes:
      - ./topowatch.toml:/etc/topowatch/topowatch.toml:ro
      # And each file that it names, like this:
      # - ./case.raw:/etc/topowatch/case.raw:ro
      - state:/var/lib/topowatch
      - kernels:/var/cache/topowatch
    networks: [feed, monitoring]
    ports: ["127.0.0.1:9470:9470"]
    depends_on: [mosquitto]

  # It asks for no password and answers to any host name, so its port is not published. Query it in Grafana.
  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    networks: [monitoring]

  grafana:
    <<: *confined
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/topowatch.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    networks: [monitoring]
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

networks:
  feed:
  monitoring:

volumes:
  mosquitto:
  state:
  kernels:
  prometheus:
  grafana:
