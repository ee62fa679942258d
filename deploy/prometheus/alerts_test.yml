# promtool test rules deploy/prometheus/alerts_test.yml
# Each case asks for all that is firing, so it also shows that the other rules keep quiet.
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: a healthy daemon raises nothing
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1x20}
      - {series: 'topowatch_changes', values: 0x20}
      - {series: 'topowatch_events_total{type="change"}', values: 3x20}
      - {series: 'topowatch_events_total{type="cleared"}', values: 0+1x20}
      - {series: 'topowatch_stale', values: 0x20}
      - {series: 'topowatch_last_frame_timestamp_seconds', values: 1+30x20}
      - {series: 'topowatch_broker_connected', values: 1x20}
      - {series: 'topowatch_suspect_channels', values: 0x20}
      - {series: 'topowatch_backlog_frames', values: 3x20}
      - {series: 'topowatch_messages_rejected_total{reason="overflow"}', values: 0x20}
      - {series: 'topowatch_messages_rejected_total{reason="late"}', values: 0+1x20}
    promql_expr_test:
      - eval_time: 9m
        expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})'
        exp_samples: []

  - name: a change fires at once, and until it is acknowledged
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1x20}
      - {series: 'topowatch_changes', values: 0 0 1x15 0 0}
      - {series: 'topowatch_events_total{type="change"}', values: 0 0 1x17}
    promql_expr_test:
      - eval_time: 30s
        expr: *firing
        exp_samples: []
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchNewChange"}', value: 1}
          - {labels: '{alertname="TopowatchTopologyChanged"}', value: 1}
      - eval_time: 8m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchTopologyChanged"}', value: 1}
      - eval_time: 9m
        expr: *firing
        exp_samples: []

  - name: a change that clears between scrapes is told
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1x20}
      - {series: 'topowatch_changes', values: 0x20}
      - {series: 'topowatch_events_total{type="change"}', values: 0 0 1x18}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchNewChange"}', value: 1}

  - name: the feed stops, and comes back
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1x20}
      - {series: 'topowatch_stale', values: 0 0 1 1 1 0}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples: []
      - eval_time: 90s
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchFeedStale"}', value: 1}
      - eval_time: 150s
        expr: *firing
        exp_samples: []

  - name: the feed never begins
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1x20}
      - {series: 'topowatch_stale', values: 0x20}
      - {series: 'topowatch_last_frame_timestamp_seconds', values: 0x20}
    promql_expr_test:
      - eval_time: 4m
        expr: *firing
        exp_samples: []
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchFeedStale"}', value: 1}

  - name: the broker is lost for longer than a restart
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1x20}
      - {series: 'topowatch_broker_connected', values: 0 0 1 0x10}
    promql_expr_test:
      - eval_time: 3m
        expr: *firing
        exp_samples: []
      - eval_time: 4m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchBrokerLost"}', value: 1}

  - name: a sensor stays suspect
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1x20}
      - {series: 'topowatch_suspect_channels', values: 1 0 2x10}
    promql_expr_test:
      - eval_time: 90s
        expr: *firing
        exp_samples: []
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchSensorSuspect"}', value: 1}

  - name: a lasting backlog fires, and a burst does not
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1x20}
      - {series: 'topowatch_backlog_frames', values: 900 500 0 200+100x10}
    promql_expr_test:
      - eval_time: 3m
        expr: *firing
        exp_samples: []
      - eval_time: 4m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchFallingBehind"}', value: 1}

  - name: input is dropped
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1x20}
      - {series: 'topowatch_messages_rejected_total{reason="overflow"}', values: 0 0 7x18}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchDroppingInput"}', value: 1}
      - eval_time: 9m
        expr: *firing
        exp_samples: []

  - name: the daemon stays down
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1 0 1 0x10}
    promql_expr_test:
      - eval_time: 2m
        expr: *firing
        exp_samples: []
      - eval_time: 3m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchDown"}', value: 1}

  - name: the daemon is not scraped at all
    interval: 30s
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    promql_expr_test:
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchDown"}', value: 1}

  - name: a planned outage raises nothing, though it leaves a bus dead, until it overruns
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1x20}
      - {series: 'topowatch_changes', values: 0 0 1x18}
      - {series: 'topowatch_planned_changes', values: 0 0 1x7 0x10}
      - {series: 'topowatch_events_total{type="change"}', values: 0 0 1x18}
      - {series: 'topowatch_planned_change_events_total', values: 0 0 1x18}
      - {series: 'topowatch_de_energised_buses', values: 0 0 1x18}
      - {series: 'topowatch_overrun_outages', values: 0x9 1x10}
    promql_expr_test:
      - eval_time: 90s
        expr: *firing
        exp_samples: []
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchBusesDead"}', value: 1}
          - {labels: '{alertname="TopowatchOutageOverrun"}', value: 1}
          - {labels: '{alertname="TopowatchTopologyChanged"}', value: 1}

  - name: a trip during a planned outage is told
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1x20}
      - {series: 'topowatch_changes', values: 1 1 2x18}
      - {series: 'topowatch_planned_changes', values: 1x20}
      - {series: 'topowatch_events_total{type="change"}', values: 1 1 2x18}
      - {series: 'topowatch_planned_change_events_total', values: 1x20}
    promql_expr_test:
      - eval_time: 30s
        expr: *firing
        exp_samples: []
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchNewChange"}', value: 1}
          - {labels: '{alertname="TopowatchTopologyChanged"}', value: 1}

  - name: a disputed status and a forged device fire at once, and a silent device after a minute
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1x20}
      - {series: 'topowatch_disputed_statuses', values: 0 0 1x18}
      - {series: 'topowatch_suspect_devices{reason="forged"}', values: 0 0 1x18}
      - {series: 'topowatch_suspect_devices{reason="silent"}', values: 0 0 1x18}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchDeviceForged"}', value: 1}
          - {labels: '{alertname="TopowatchStatusDisputed"}', value: 1}
      - eval_time: 2m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchDeviceFailing"}', value: 1}
          - {labels: '{alertname="TopowatchDeviceForged"}', value: 1}
          - {labels: '{alertname="TopowatchStatusDisputed"}', value: 1}

  - name: an event that cannot be named fires unless it is soon explained
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1x20}
      - {series: 'topowatch_cannot_tell', values: 0 1 0 0 1x16}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples: []
      - eval_time: 3m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchCannotTell"}', value: 1}

  - name: an overload fires unless it passes at once
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1x20}
      - {series: 'topowatch_overloaded_circuits', values: 0 1 0 0 2x16}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples: []
      - eval_time: 3m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchCircuitOverloaded"}', value: 1}

  - name: a hole in the feed, refused events and an unusable plan are told
    interval: 30s
    input_series:
      - {series: 'up{job="topowatch"}', values: 1x20}
      - {series: 'topowatch_events_total{type="gap"}', values: 0 0 1x18}
      - {series: 'topowatch_unpublished_events', values: 0 0 2x18}
      - {series: 'topowatch_broker_connected', values: 1x20}
      - {series: 'topowatch_plan_unreadable', values: 0 0 1x18}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchFeedGap"}', value: 1}
      - eval_time: 9m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="TopowatchEventsUndelivered"}', value: 1}
          - {labels: '{alertname="TopowatchPlanUnreadable"}', value: 1}
