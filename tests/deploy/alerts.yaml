# For `promtool test rules`.
rule_files: [../../deploy/chart/monitoring/alerts.yaml]
tests:
  - name: a healthy install is quiet
    interval: 1m
    input_series:
      - {series: 'callup_up{component="comments"}', values: 1+0x90}
      - {series: 'callup_up{component="router"}', values: 1+0x90}
      - {series: 'callup_up{component="scheduler"}', values: 1+0x90}
      - {series: 'callup_up{component="runtime-gateway"}', values: 1+0x90}
      - {series: 'callup_survey_timestamp_seconds{server="kafka"}', values: 0+60x90}
      - {series: 'callup_outbox_age_seconds{writer="router"}', values: 1+0x90}
      - {series: 'callup_lag_records{topic="triggers"}', values: 10+0x78 5000 5000 10+0x10}
      - {series: 'callup_comment_to_task_seconds_bucket{le="2.5"}', values: 0+5x90}
      - {series: 'callup_comment_to_task_seconds_bucket{le="60"}', values: 0+10x90}
      - {series: 'callup_comment_to_task_seconds_bucket{le="+Inf"}', values: 0+10x90}
      - {series: 'callup_oldest_wait_seconds{runtime="offline"}', values: 90000+60x90}
      - {series: 'callup_parked_keys{topic="commands"}', values: 0+0x90}
      - {series: callup_refused_keys, values: 0+0x90}
      - {series: callup_trigger_gaps, values: 0+0x5 1 0+0x83}
      - {series: callup_dead_letters, values: 0+0x5 3+0x84}
      - {series: 'callup_http_responses_total{status="201"}', values: 0+1000x90}
      - {series: 'callup_http_responses_total{status="503"}', values: 0+10x90}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 80m, exp_samples: []}

  - name: each fault fires its alert
    interval: 1m
    input_series:
      - {series: 'callup_up{component="comments"}', values: 1+0x90}
      - {series: 'callup_up{component="router"}', values: 1+0x90}
      - {series: 'callup_up{component="scheduler"}', values: 1+0x10}
      - {series: 'callup_up{component="runtime-gateway"}', values: 1+0x90}
      - {series: 'callup_survey_timestamp_seconds{server="kafka"}', values: 60+0x90}
      - {series: 'callup_outbox_age_seconds{writer="router"}', values: 0+60x90}
      - {series: 'callup_lag_records{topic="commands"}', values: 0+100x90}
      - {series: 'callup_comment_to_task_seconds_bucket{le="2.5"}', values: 0+0x90}
      - {series: 'callup_comment_to_task_seconds_bucket{le="60"}', values: 0+10x90}
      - {series: 'callup_comment_to_task_seconds_bucket{le="+Inf"}', values: 0+10x90}
      - {series: 'callup_oldest_wait_seconds{runtime="online"}', values: 0+60x90}
      - {series: 'callup_parked_keys{topic="commands"}', values: 1+0x90}
      - {series: callup_refused_keys, values: 1+0x90}
      - {series: callup_trigger_gaps, values: 0+0x78 1+0x11}
      - {series: callup_dead_letters, values: 0+0x70 1+0x19}
      - {series: 'callup_http_responses_total{status="201"}', values: 0+100x90}
      - {series: 'callup_http_responses_total{status="503"}', values: 0+10x90}
    alert_rule_test:
      - alertname: CallupServiceDown
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: critical, component: scheduler}
            exp_annotations: {summary: "No replica of scheduler is up."}
      - alertname: CallupServerUnreachable
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: critical, server: kafka}
            exp_annotations: {summary: "No service gets a response from kafka."}
      - alertname: CallupOutboxStuck
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: critical, writer: router}
            exp_annotations: {summary: "The outbox of router is not being published to Kafka."}
      - alertname: CallupLagging
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, topic: commands}
            exp_annotations: {summary: "The consumer lag of commands exceeds 1000 records."}
      - alertname: CallupDispatchSlow
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "90% of tasks take over 2.5 s to be sent."}
      - alertname: CallupRunsWaiting
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A run has waited over an hour for a connected runtime."}
      - alertname: CallupKeyParked
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: critical, topic: commands}
            exp_annotations: {summary: "A handler error has parked the key of an issue or a runtime in commands."}
      - alertname: CallupRecordsRefused
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Kafka refuses records, and their keys are parked."}
      - alertname: CallupTriggerLost
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "An issue has lost a trigger from Kafka, and is not repaired yet."}
      - alertname: CallupDeadLetters
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Invalid records were dead-lettered in the last hour."}
      - alertname: CallupApiErrors
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Over 5% of requests fail."}
