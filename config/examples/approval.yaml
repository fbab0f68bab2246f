format: 1
slug: approval
name: Automatic up to a manual approval
owner: admin
connections:
  bitrix24: {kind: bitrix24}
processors:
  - name: upload
    kind: file
  - name: clean
    kind: validate
    config: {required: [name, phone], fields: {phone: phone}}
  - name: once
    kind: dedupe
    config: {by: "{{ phone }}", within: 90d}
  - name: lead
    kind: bitrix24
    mode: manual
    config: {connection: bitrix24, entity: lead, key: "list-{{ phone }}", title: "{{ name }}", phone: "{{ phone }}"}
