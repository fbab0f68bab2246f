format: 1
slug: contact-check
name: Weekly contact check
owner: admin
schedule: {days: [mon], at: 08:00}
connections:
  bitrix24: {kind: bitrix24}
processors:
  - name: contacts
    kind: bitrix24_contacts
    config: {connection: bitrix24, repeats: always}
  - name: check
    kind: validate
    config: {required: [phone], fields: {phone: phone, email: email}}
  - name: list
    kind: report
    after: check.failure
    config:
      to: sales@example.com
      subject: Contacts to correct
      columns: {Id: "{{ id }}", Name: "{{ first_name | default: '' }}", Problem: "{{ error.message }}"}
