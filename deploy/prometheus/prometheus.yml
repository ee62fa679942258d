global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: topowatch # the alert TopowatchDown and the dashboard look for this name
    static_configs:
      - targets: ["topowatch:9470"]

# To be told of an alert, name your Alertmanager:
# alerting:
#   alertmanagers:
#     - static_configs:
#         - targets: ["alertmanager:9093"]
