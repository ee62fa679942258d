groups:
  - name: topowatch
    rules:
      - alert: TopowatchTopologyChanged
        expr: topowatch_changes > 0 unless topowatch_changes <= topowatch_planned_changes
        labels:
          severity: critical
        annotations:
          summary: "The network differs from its normal topology. Open changes: {{ $value }}."
          action: >-
            Open the live page, which names the links and any island. Check them against the switching log.
            Once a change is understood and is to stay, run topowatch acknowledge with its id.

      - alert: TopowatchNewChange
        expr: >-
          increase(topowatch_events_total{type="change"}[2m]) > 0
          unless ignoring (type) increase(topowatch_events_total{type="change"}[2m])
          <= ignoring (type) increase(topowatch_planned_change_events_total[2m]) + 0.5
        labels:
          severity: warning
        annotations:
          summary: "A change was found in the last two minutes."
          action: >-
            Read the events on the live page. This tells of a further change while others are open, and of one
            that cleared at once, such as a line that tripped and reclosed.

      - alert: TopowatchStatusDisputed
        expr: topowatch_disputed_statuses > 0
        labels:
          severity: critical
        annotations:
          summary: "The measurements contradict a breaker's reported status. Statuses: {{ $value }}."
          action: >-
            The live page names the circuit and shows the readings. Do not switch on the strength of that
            status until the breaker has been checked by other means.

      - alert: TopowatchDeviceForged
        expr: topowatch_suspect_devices{reason="forged"} > 0
        labels:
          severity: critical
        annotations:
          summary: "The readings of a whole device cannot be true. Devices: {{ $value }}."
          action: >-
            The live page names the device. Distrust its readings and its breaker status in every other system
            too, and have it examined.

      - alert: TopowatchBusesDead
        expr: topowatch_de_energised_buses > 0 unless topowatch_changes <= topowatch_planned_changes
        labels:
          severity: critical
        annotations:
          summary: "Some buses have no voltage. Buses: {{ $value }}."
          action: >-
            The live page shows the dead buses and the load that is lost. Before reclosing, read the angle and
            voltage across each open circuit there.

      - alert: TopowatchCannotTell
        expr: topowatch_cannot_tell == 1
        for: 30s
        labels:
          severity: warning
        annotations:
          summary: "Something has happened that the readings do not pin down, so no change is no all-clear."
          action: >-
            The warning on the live page names the buses or circuits. Treat them as live, and have them checked.

      - alert: TopowatchOutageOverrun
        expr: topowatch_overrun_outages > 0
        labels:
          severity: warning
        annotations:
          summary: "A circuit is still open after the end of its planned outage. Circuits: {{ $value }}."
          action: >-
            Ask the crew. If the work goes on, move the end in the file of planned outages, which the daemon
            reads again by itself.

      - alert: TopowatchCircuitOverloaded
        expr: topowatch_overloaded_circuits > 0
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "Some circuits carry more than their rating. Circuits: {{ $value }}."
          action: >-
            The live page and /api/state give each circuit's loading. Take /api/case.m into your contingency
            analysis before you switch or redispatch.

      - alert: TopowatchPlanUnreadable
        expr: topowatch_plan_unreadable == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The file of planned outages cannot be used, so its last good form still applies."
          action: >-
            The daemon's log names the line. Correct it and save the file.

      - alert: TopowatchFeedGap
        expr: increase(topowatch_events_total{type="gap"}[5m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The feed had a hole, in which a change may have come and gone unseen."
          action: >-
            The gap event gives its times. If the daemon was down then, raise max_queued_messages on the
            broker. Otherwise check the bridge and its link.

      - alert: TopowatchEventsUndelivered
        expr: topowatch_unpublished_events > 0 and topowatch_broker_connected == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The broker does not take the daemon's events. Events waiting: {{ $value }}."
          action: >-
            The daemon's log has the broker's reason. Let the daemon's user write to the events topic, and the
            events go out by themselves. Meanwhile read them on the live page.

      - alert: TopowatchFeedStale
        # The feed has stopped, or has not begun within five minutes.
        expr: >-
          topowatch_stale == 1
          or (topowatch_last_frame_timestamp_seconds == 0 and topowatch_last_frame_timestamp_seconds offset 5m == 0)
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: "No readings are coming in, or the estimate is far behind them, so a change would go unseen."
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

      - alert: TopowatchDeviceFailing
        expr: topowatch_suspect_devices{reason!="forged"} > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Some devices are in doubt ({{ $labels.reason }}). Devices: {{ $value }}."
          action: >-
            The live page names each device. Have its clock or its link checked. Near it, a change may go
            unseen.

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
