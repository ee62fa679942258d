apiVersion: 1
providers:
  - name: topowatch
    type: file
    options:
      path: /etc/grafana/dashboards
