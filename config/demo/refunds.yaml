format: 1
slug: refunds
name: Refunds (example)
description: Small refunds go through by themselves; large ones wait for approval.
owner: admin
amount_field: amount
processors:
  - name: requests
    kind: file
    config: {path: demo/refunds.csv, key: "{{ order }}"}
  - name: clean
    kind: validate
    config: {required: [amount], fields: {amount: number, ordered: date}}
  - name: small
    kind: decision
    config: {conditions: [{field: amount, op: lte, value: 5000}]}
  - name: approve
    kind: set
    mode: manual
    after: [small.no]
    config: {fields: {approved: "yes"}}
  - name: pay
    kind: table
    after: [small.yes, approve]
    config: {table: refunds}
