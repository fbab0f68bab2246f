format: 1
slug: prospecting
name: Morning prospecting with a model filter
owner: admin
daily_budget: 200000
schedule: {days: [mon, tue, wed, thu, fri], at: 07:00}
connections:
  dadata: {kind: dadata}
  model: {kind: openai}
  bitrix24: {kind: bitrix24}
processors:
  - name: search
    kind: dadata_search
    config: {connection: dadata, queries: [завод, фабрика], repeats: never}
  - name: known
    kind: lookup
    config: {table: customers, column: inn, value: "{{ inn }}", if_missing: "no"}
  - name: enrich
    kind: dadata
    after: known.no
    config: {connection: dadata}
  - name: fits
    kind: llm
    config:
      connection: model
      model: gpt-4o-mini
      instruction: We sell industrial pumps. Is this company likely to need them?
      input: "{{ company.name }}; activity code {{ company.okved | default: 'unknown' }}"
  - name: lead
    kind: bitrix24
    after: fits.yes
    mode: manual
    config:
      connection: bitrix24
      entity: lead
      key: "inn-{{ inn }}"
      title: "{{ company.name }}"
      fields: {comments: "{{ reason }}"}
