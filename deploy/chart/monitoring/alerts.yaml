# Each alert has a section in docs/operating.md. The `namespace` label distinguishes installations.
groups:
  - name: callup
    rules:
      - alert: CallupServiceDown
        expr: >-
          absent(callup_up{component="comments"}) or absent(callup_up{component="router"})
          or absent(callup_up{component="scheduler"}) or absent(callup_up{component="runtime-gateway"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No replica of {{ $labels.component }} is up."}
      - alert: CallupServerUnreachable
        expr: time() - max by (namespace, server) (callup_survey_timestamp_seconds) > 120
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No service gets a response from {{ $labels.server }}."}
      - alert: CallupOutboxStuck
        expr: max by (namespace, writer) (callup_outbox_age_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The outbox of {{ $labels.writer }} is not being published to Kafka."}
      - alert: CallupLagging
        expr: max by (namespace, topic) (callup_lag_records) > 1000
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The consumer lag of {{ $labels.topic }} exceeds 1000 records."}
      - alert: CallupDispatchSlow
        # A low quantile, because a task also waits for a busy or offline runtime.
        expr: >-
          histogram_quantile(0.1, sum by (namespace, le) (rate(callup_comment_to_task_seconds_bucket[10m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "90% of tasks take over 2.5 s to be sent."}
      - alert: CallupRunsWaiting
        expr: max by (namespace) (callup_oldest_wait_seconds{runtime="online"}) > 3600
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A run has waited over an hour for a connected runtime."}
      - alert: CallupKeyParked
        expr: max by (namespace, topic) (callup_parked_keys) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "A handler error has parked the key of an issue or a runtime in {{ $labels.topic }}."}
      - alert: CallupRecordsRefused
        expr: max by (namespace) (callup_refused_keys) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Kafka refuses records, and their keys are parked."}
      - alert: CallupTriggerLost
        expr: max by (namespace) (callup_trigger_gaps) > 0
        labels: {severity: warning}
        annotations: {summary: "An issue has lost a trigger from Kafka, and is not repaired yet."}
      - alert: CallupDeadLetters
        expr: >-
          max by (namespace) (callup_dead_letters) > max by (namespace) (callup_dead_letters offset 1h)
        labels: {severity: warning}
        annotations: {summary: "Invalid records were dead-lettered in the last hour."}
      - alert: CallupApiErrors
        expr: >-
          sum by (namespace) (rate(callup_http_responses_total{status=~"5.."}[5m]))
          / sum by (namespace) (rate(callup_http_responses_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over 5% of requests fail."}
