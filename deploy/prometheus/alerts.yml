# Alert rules for rocecap; see docs/monitoring.md. To test a change: promtool test rules alerts_test.yml
groups:
  - name: rocecap
    rules:
      - alert: RocecapIncident
        expr: increase(rocecap_incidents_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Policy {{ $labels.policy }} on {{ $labels.instance }} recorded an incident
          description: Run 'rocecap incidents' there for the verdict. Snapshots count too.

      - alert: RocecapIncidentLost
        expr: increase(rocecap_incident_failures_total[15m]) > 0
        labels:
          severity: critical
        annotations:
          summary: Policy {{ $labels.policy }} on {{ $labels.instance }} could not write an incident
          description: The log has the cause. Check the disk, disk_budget and min_free.

      - alert: RocecapDown
        expr: up{job=~".*rocecap.*"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: rocecap on {{ $labels.instance }} does not answer
          description: Nothing may be recorded there. Read its log.

      - alert: RocecapRestarting
        expr: changes(process_start_time_seconds[30m]) > 2 and on (job, instance) rocecap_build_info
        labels:
          severity: warning
        annotations:
          summary: rocecap on {{ $labels.instance }} keeps restarting
          description: Each restart loses the history. Compare its memory limit with 'rocecap check'.

      - alert: RocecapPolicyWaiting
        expr: max without (state) (rocecap_policy_state{state="waiting"}) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Policy {{ $labels.policy }} on {{ $labels.instance }} is waiting for its device
          description: It records nothing. 'rocecap status' gives the reason, and 'rocecap doctor' the remedy.

      - alert: RocecapCannotWrite
        expr: rocecap_policy_healthy == 0 unless ignoring (state) rocecap_policy_state{state="waiting"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Policy {{ $labels.policy }} on {{ $labels.instance }} cannot write
          description: "'rocecap status' gives the reason. Check the disk, disk_budget and min_free."

      - alert: RocecapMostlyPaused
        expr: max without (state) (avg_over_time(rocecap_policy_state{state="paused"}[30m])) > 0.5
        for: 30m
        labels:
          severity: info
        annotations:
          summary: Policy {{ $labels.policy }} on {{ $labels.instance }} is paused most of the time
          description: The port is busier than max_rate, so an incident would have few frames.

      - alert: RocecapCannotCapture
        expr: rocecap_port_fallback == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Nothing can capture on {{ $labels.port }} of {{ $labels.instance }}
          description: Its incidents have no frames. 'rocecap status' gives the cause. If that is as expected, set source to none.

      - alert: RocecapFramesDropped
        expr: rate(rocecap_frames_dropped_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Policy {{ $labels.policy }} on {{ $labels.instance }} keeps dropping frames
          description: The capture loses them, not the network. Narrow the filter, lower snap or raise buffer.

      - alert: RocecapFramesMissed
        expr: rate(rocecap_frames_missed_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Policy {{ $labels.policy }} on {{ $labels.instance }} keeps missing frames
          description: They are lost before the filter, so a narrower one will not help. Raise buffer or set max_rate.

      - alert: RocecapReloadRefused
        expr: rocecap_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: rocecap on {{ $labels.instance }} refused its configuration
          description: It runs on the old one, and may not start again. 'rocecap status' lists the mistakes.

      - alert: RocecapHookFailed
        expr: increase(rocecap_hook_failures_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: on_incident of policy {{ $labels.policy }} on {{ $labels.instance }} failed
          description: The incident is on disk, but whoever the program tells may not know. Read the log.

      - alert: RocecapHooksQueued
        expr: rocecap_hooks_queued > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: on_incident of policy {{ $labels.policy }} on {{ $labels.instance }} is falling behind
          description: 16 copies are running. Find out what they wait for, or lower on_incident_timeout.

      - alert: RocecapLogBlocked
        expr: rocecap_log_blocked == 1 or increase(rocecap_log_lines_lost_total[15m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The log of rocecap on {{ $labels.instance }} is not getting out
          description: Incidents are still saved. Check the program that reads its stderr.

      - alert: RocecapForgetting
        expr: sum without (what) (increase(rocecap_forgotten_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: Policy {{ $labels.policy }} on {{ $labels.instance }} cannot follow every connection
          description: It may miss a fault. Raise recorder.memory, or narrow the filter.

      - alert: RocecapLinkDown
        expr: rocecap_link_down == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A port of policy {{ $labels.policy }} on {{ $labels.instance }} has no link
          description: Check the cable and the switch. The log says when the link went.

  # Only hosts with a fleet section have these metrics.
  - name: rocecap-fleet
    rules:
      - alert: RocecapFleetDisconnected
        expr: rocecap_fleet_connected == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: rocecap on {{ $labels.instance }} cannot reach NATS
          description: Local capture goes on and uploads wait, but incidents get no second end.

      - alert: RocecapFleetUploadsStuck
        expr: >-
          rocecap_fleet_uploads_pending > 0 and rocecap_fleet_connected == 1
          unless increase(rocecap_fleet_uploads_total[15m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Uploads from {{ $labels.instance }} make no progress
          description: NATS is connected but takes none. Read the log, and check JetStream's storage and the user's permissions.

      - alert: RocecapFleetUploadAbandoned
        expr: increase(rocecap_fleet_uploads_abandoned_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: rocecap on {{ $labels.instance }} gave up uploading an incident
          description: "'rocecap fleet fetch' will lack this end. The log has the cause."

      - alert: RocecapFleetRequestsRefused
        expr: increase(rocecap_fleet_requests_refused_total[15m]) > 0
        labels:
          severity: info
        annotations:
          summary: rocecap on {{ $labels.instance }} refused a request for a snapshot
          description: An incident on another host may lack this end.
