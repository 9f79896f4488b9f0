openapi: 3.1.0
servers: [{url: /v2/}]
paths:
  /items/{id}:
    parameters:
      - {name: id, in: path, schema: {type: integer}}
      - {name: X-API-Key, in: header, schema: {type: string}}
      - {name: Authorization, in: header, schema: {type: string}}
      - {name: Host, in: header, schema: {type: string}}
    get:
      operationId: getItem
      parameters:
        - {name: id, in: path, schema: {type: string}}
        - {name: 'ids[]', in: query, schema: {type: array}}
        - {name: csv, in: 'Query ', explode: false, schema: {type: array}}
        - {name: pipes, in: query, style: pipeDelimited, schema: {type: array}}
        - {name: filter, in: query, style: deepObject, schema: {type: object}}
        - {name: $top, in: query, schema: {$ref: 'parts.json#/Size'}}
        - {name: note, in: query, schema: {anyOf: [{type: string}, {type: 'null'}]}}
        - {name: X-Trace, in: header, schema: {type: string}}
      responses: {200: {description: Fine}}
    patch:
      operationId: patchItem
      requestBody: {content: {application/merge-patch+json: {schema: {$ref: '#/components/schemas/Node'}}}}
  /form:
    post: {operationId: form, requestBody: {content: {application/x-www-form-urlencoded: {}}}}
    put: {operationId: upload, requestBody: {content: {multipart/form-data: {}}}}
  /long:
    get: {operationId: a_very_long_operation_id_that_goes_on_and_on_and_on_well_past_the_limit_one}
    post: {operationId: a_very_long_operation_id_that_goes_on_and_on_and_on_well_past_the_limit_two}
  /broken:
    get: {parameters: [{$ref: '../outside.json'}]}
    put: {parameters: [{$ref: 'https://example.com/parameter.json'}]}
  /../up:
    get: {}
components:
  schemas:
    Node: {type: object, properties: {id: {type: string}, next: {$ref: '#/components/schemas/Node'}}}
