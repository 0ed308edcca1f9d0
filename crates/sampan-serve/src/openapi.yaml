# `openapi.rs` adds the routes of the text tasks, and expands `request` and `response`.
openapi: 3.1.0
info:
  title: sampan
security: [{ key: [] }, {}]
paths:
  /v1/models:
    get: { summary: List the models, response: { $ref: "#/components/schemas/List" } }
  /v1/models/{name}:
    get: { summary: Describe a model with its revision, response: { type: object } }
  /v1/ocr:
    post:
      summary: Read the text of an image or a PDF file
      requestBody:
        content:
          application/octet-stream: {}
          multipart/form-data: { schema: { type: object, properties: { file: {} } } }
          application/json:
            schema: { type: object, properties: { image: { type: string, contentEncoding: base64 } } }
      response: { type: object, properties: { pages: { type: array } } }
  /v2:
    get: { summary: Describe the server, response: { type: object } }
  /v2/health/live:
    get: { summary: Liveness, security: [] }
  /v2/health/ready:
    get: { summary: Readiness, security: [] }
  /v2/models/{name}:
    get: { summary: Describe a model's tensors and revision, response: { type: object } }
  /v2/models/{name}/ready:
    get: { summary: A model's readiness }
  /v2/models/{name}/config:
    get: { summary: Describe a model as Triton does, response: { type: object } }
  /v2/models/{name}/infer:
    post:
      summary: Run a model on tensors
      description: With the header Inference-Header-Content-Length, binary data follows the JSON.
      request:
        type: object
        required: [inputs]
        properties:
          id: { type: string }
          inputs: { type: array, items: { $ref: "#/components/schemas/Tensor" } }
          outputs: { type: array, items: { type: object, properties: { name: { type: string } } } }
          parameters: { type: object }
      response:
        type: object
        properties:
          model_name: { type: string }
          outputs: { type: array, items: { $ref: "#/components/schemas/Tensor" } }
  /v2/repository/index:
    post:
      summary: List the models with their states
      request: { type: object, properties: { ready: { type: boolean } } }
      response: { type: array }
  /v2/repository/models/{name}/load:
    post: { summary: Load the current files of a model, security: [{ key: [] }] }
  /v2/repository/models/{name}/unload:
    post: { summary: Stop serving a model, security: [{ key: [] }] }
  /v2/rerank:
    post:
      summary: Rank documents, as in Cohere's API
      request:
        type: object
        required: [query, documents]
        properties:
          model: { type: string }
          query: { type: string }
          documents: { type: array, items: { type: string } }
          top_n: { type: integer, minimum: 1 }
      response: { type: object, properties: { results: { type: array } } }
  /:
    post: { summary: "/embed, /predict or /rerank, by the model's task", request: { type: object } }
  /embed:
    post:
      summary: Embed texts, as in Text Embeddings Inference
      request:
        type: object
        required: [inputs]
        properties:
          inputs: { $ref: "#/components/schemas/Texts" }
          normalize: { type: boolean, default: true }
          dimensions: { type: integer, minimum: 1 }
          prompt_name: { type: string }
          truncate: { type: boolean, default: true }
      response: { type: array, items: { type: array, items: { type: number } } }
  /rerank:
    post:
      summary: Rank texts, as in Text Embeddings Inference
      request:
        type: object
        required: [query, texts]
        properties:
          query: { type: string }
          texts: { type: array, items: { type: string } }
          raw_scores: { type: boolean, default: false }
          return_text: { type: boolean, default: false }
          truncate: { type: boolean, default: true }
      response: { type: array }
  /predict:
    post:
      summary: Classify a text, a pair, or a list of lists of one or two texts
      request:
        type: object
        required: [inputs]
        properties:
          inputs: { type: [string, array] }
          raw_scores: { type: boolean, default: false }
          truncate: { type: boolean, default: true }
      response: { type: array }
  /tokenize:
    post:
      summary: List the tokens of texts, with their offsets in bytes
      request:
        type: object
        required: [inputs]
        properties:
          inputs: { $ref: "#/components/schemas/Texts" }
          add_special_tokens: { type: boolean, default: true }
      response: { type: array }
  /info:
    get: { summary: Describe a text model as Text Embeddings Inference does, response: { type: object } }
  /health:
    get: { summary: Readiness, security: [] }
  /metrics:
    get: { summary: Metrics in the OpenMetrics text format }
  /openapi.json:
    get: { summary: This description, response: { type: object } }
components:
  securitySchemes:
    key: { type: http, scheme: bearer }
  schemas:
    Texts: { anyOf: [{ type: string }, { type: array, items: { type: string } }] }
    List:
      type: object
      properties:
        object: { const: list }
        model: { type: string }
        data: { type: array, items: { type: object } }
    Tensor:
      type: object
      required: [name, shape, datatype]
      properties:
        name: { type: string }
        shape: { type: array, items: { type: integer } }
        datatype: { type: string }
        data: { type: array }
        parameters: { type: object }
    Error:
      type: object
      required: [error]
      properties:
        error: { description: "The message, or under /v1 an object with `message` and `type`" }
