groups:
  - name: topowatch
    rules:
      - alert: TopowatchTopologyChanged
        expr: topowatch_changes > 0
        labels:
          severity: critical
        annotations:
          summary: "The network differs from its normal topology. Open changes: {{ $value }}."
          action: >-
            Open the live page, which names the links and any island. Check them against the switching log.
            Once a change is understood and is to stay, run topowatch acknowledge with its id.

      - alert: TopowatchNewChange
        expr: increase(topowatch_events_total{type="change"}[2m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A change was found in the last two minutes."
          action: >-
            Read the events on the live page. This tells of a further change while others are open, and of one
            that cleared at once, such as a line that tripped and reclosed.

      - alert: TopowatchFeedStale
        # The feed has stopped, or has not begun within five minutes.
        expr: >-
          topowatch_stale == 1
          or (topowatch_last_frame_timestamp_seconds == 0 and topowatch_last_frame_timestamp_seconds offset 5m == 0)
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "No readings are coming in, so a change would go unseen."
          action: >-
            Do not rely on the estimate. Check the sensors, the bridge and their links to the broker. If
            messages do arrive, the daemon's log says why they are rejected.

      - alert: TopowatchBrokerLost
        expr: topowatch_broker_connected == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The daemon is not connected to the broker."
          action: >-
            The daemon's log has the cause. Check the broker, then the password, certificates and access list.
            The daemon reconnects by itself.

      - alert: TopowatchSensorSuspect
        expr: topowatch_suspect_channels > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Some readings are in doubt. Suspect channels: {{ $value }}."
          action: >-
            The live page names each channel and the reason. Have the device, its clock and its wiring
            checked, and confirm any change near it by other means.

      - alert: TopowatchFallingBehind
        expr: topowatch_backlog_frames > 100
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "The estimate lags the feed. Frames waiting: {{ $value }}."
          action: >-
            See whether the daemon is short of CPU, or a device is flooding. Send whole frames instead of a
            message for each node, or lower the frame rate. If /healthz fails, restart the daemon.

      - alert: TopowatchDroppingInput
        expr: increase(topowatch_messages_rejected_total{reason=~"overflow|rate"}[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "Input has been dropped ({{ $labels.reason }})."
          action: >-
            The daemon's log names the topics. Stop the device that is flooding, or else act as for
            TopowatchFallingBehind.

      - alert: TopowatchDown
        expr: up{job="topowatch"} == 0 or absent(up{job="topowatch"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The daemon does not answer, and no other topowatch alert can fire."
          action: >-
            Read its log (journalctl -u topowatch, or docker compose logs topowatch), mend what the last
            message names, and start it. If it is running, see the scrape's error in Prometheus.
