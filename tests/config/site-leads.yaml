format: 1
slug: site-leads
name: Site leads
owner: admin
time_zone: Europe/Moscow
execution: async
siblings: parallel
amount_field: amount
hourly_limit: 600
auto_reprocess: true
schedule: {enabled: true, days: [mon, tue, wed, thu, fri], at: 09:00, every_minutes: 30, time_zone: MSK+2}
connections:
  crm: {kind: http, url: "https://crm.example.com/api", token: s3cret, calls_per_second: 5}
processors:
  - name: form
    kind: webhook
    config: {token: an-example-token-0123456789, key: "form-{{ id }}"}
  - name: upload
    kind: file
    config: {path: "leads/*.csv", key: "file-{{ id }}", repeats: changed}
  - name: clean
    kind: validate
    after: [form, upload]
    config: {required: [phone], fields: {phone: phone, email: email, amount: number}, region: RU}
  - name: label
    kind: set
    config: {fields: {title: "{{ name }} ({{ city | default: 'no city' }})"}}
  - name: large
    kind: decision
    config: {match: all, conditions: [{field: amount, op: gt, value: 1000}]}
  - name: deal
    kind: http_upsert
    after: [large.yes]
    mode: manual
    run_size: 10000
    parallel_calls: 4
    read_back: true
    config:
      connection: crm
      key_field: external_id
      find_path: "/deals?external_id={{ meta.key }}"
      found_id: items.0.id
      create_path: /deals
      update_path: "/deals/{{ meta.remote_id }}"
      body: {title: "{{ title }}", amount: "{{ amount }}"}
  - name: small
    kind: table
    after: [large.no]
    run_at: 2027-03-01 10:00
    config: {table: small-leads}
  - name: ping
    kind: http_request
    delay: 3d
    window: {from: 10:00, to: 18:00, days: [mon, tue, wed, thu, fri], time_zone: Europe/Berlin}
    config: {connection: crm, method: POST, path: /events, if_unknown: hold}
