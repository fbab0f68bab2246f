format: 1
slug: site-form
name: Site form to CRM
owner: admin
amount_field: amount
auto_reprocess: true
connections:
  bitrix24: {kind: bitrix24}
  telegram: {kind: telegram}
processors:
  - name: form
    kind: webhook
  - name: clean
    kind: validate
    config: {required: [phone], fields: {phone: phone, email: email, amount: number}}
  - name: manager
    kind: lookup
    # A row's key is a region, and its field `manager` is that manager's id in the CRM.
    config: {table: managers, value: "{{ region | default: '' }}", default: {manager: "1"}}
  - name: contact
    kind: bitrix24
    config:
      connection: bitrix24
      entity: contact
      key: "{{ phone }}"
      first_name: "{{ name | default: '' }}"
      phone: "{{ phone }}"
      email: "{{ email | default: '' }}"
      responsible: "{{ manager }}"
      save_as: contact_id
  - name: deal
    kind: bitrix24
    config:
      connection: bitrix24
      entity: deal
      title: "Site: {{ name | default: phone }}"
      amount: "{{ amount | default: 0 }}"
      contact_id: "{{ contact_id }}"
      responsible: "{{ manager }}"
  - name: announce
    kind: telegram
    config: {connection: telegram, chat: "-1001", text: "New lead: {{ name | default: 'no name' }}, {{ phone }}"}
