format: 1
slug: site-leads
name: Site leads (example)
description: Leads from a site form and a file are cleaned, and the large ones go to a table.
owner: admin
amount_field: amount
schedule:
  days: [mon, tue, wed, thu, fri]
  at: 09:00
processors:
  - name: form
    kind: webhook
    config: {token: demo-form-0123456789, key: "form-{{ id }}"}
  - name: upload
    kind: file
    config: {path: "demo/leads*.csv", key: "file-{{ id }}"}
  - name: clean
    kind: validate
    after: [form, upload]
    config: {required: [phone], fields: {phone: phone, email: email, amount: number}, region: RU}
  - name: label
    kind: set
    config: {fields: {title: "{{ name }} ({{ city | default: 'no city' }})"}}
  - name: large
    kind: decision
    config: {conditions: [{field: amount, op: gt, value: 1000}]}
  - name: deal
    kind: table
    after: [large.yes]
    config: {table: deals}
