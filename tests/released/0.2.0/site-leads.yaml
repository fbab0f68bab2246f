format: 1
slug: site-leads
name: Site leads (example)
description: Leads from a site form and a file are cleaned, and the large ones go to a table.
owner: admin
time_zone: Europe/Moscow
amount_field: amount
schedule:
  days: [mon, tue, wed, thu, fri]
  at: 09:00
processors:
- name: form
  kind: webhook
  config: {key: 'form-{{ id }}'}
- name: upload
  kind: file
  config: {path: demo/leads*.csv, key: 'file-{{ id }}'}
- name: clean
  kind: validate
  after: [form, upload]
  config:
    required: [phone]
    fields: {phone: phone, email: email, amount: number}
- name: label
  kind: set
  after: [clean]
  config:
    fields: {title: '{{ name }} ({{ city | default: ''no city'' }})'}
- name: large
  kind: decision
  after: [label]
  config:
    conditions:
    - {field: amount, op: gt, value: '1000'}
- name: deal
  kind: table
  after: [large.yes]
  config: {table: deals}
