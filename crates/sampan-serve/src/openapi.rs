//! The OpenAPI description of the HTTP routes.

use sampan_text::{ParameterKind, Task};
use serde_json::{Map, Value, json};

use crate::texts::get_task_route;

/// Describes the routes that do not depend on the registered tasks.
const FIXED_ROUTES: &str = include_str!("openapi.yaml");

fn describe_task(task: Task) -> Value {
    let text = json!({ "type": "string" });
    let mut item = text.clone();
    if task.takes(ParameterKind::Query) || task.takes(ParameterKind::Pair) {
        item = json!({ "anyOf": [text, { "type": "array", "items": text, "minItems": 2, "maxItems": 2 }] });
    }
    let mut properties = json!({
        "model": text,
        "input": { "anyOf": [text, { "type": "array", "items": item }] },
        "user": text,
    });
    for parameter in task.list_parameters() {
        if parameter.is_per_call
            || matches!(parameter.kind, ParameterKind::Query | ParameterKind::Schema)
        {
            properties[parameter.name] = json!({ "description": parameter.help });
        }
    }
    match task {
        Task::Embed => properties["encoding_format"] = json!({ "enum": ["float", "base64"] }),
        Task::Rerank => properties["top_n"] = json!({ "type": "integer", "minimum": 1 }),
        _ => {}
    }
    json!({ "post": {
        "summary": task.get_description(),
        "request": { "type": "object", "required": ["input"], "properties": properties, "additionalProperties": false },
        "response": { "$ref": "#/components/schemas/List" },
    } })
}

/// Expands the shorthand keys `request` and `response`, and declares the path's parameters.
fn expand_operation(path: &str, operation: &mut Map<String, Value>) {
    let wrap = |schema: Value| json!({ "application/json": { "schema": schema } });
    if let Some(schema) = operation.shift_remove("request") {
        operation.insert("requestBody".into(), json!({ "content": wrap(schema) }));
    }
    let mut success = json!({ "description": "Success" });
    if let Some(schema) = operation.shift_remove("response") {
        success["content"] = wrap(schema);
    }
    let failure = json!({ "description": "An error", "content": wrap(json!({ "$ref": "#/components/schemas/Error" })) });
    operation.insert(
        "responses".into(),
        json!({ "200": success, "default": failure }),
    );
    if path.contains("{name}") {
        let parameter = json!({ "name": "name", "in": "path", "required": true, "schema": { "type": "string" } });
        operation.insert("parameters".into(), json!([parameter]));
    }
}

pub fn create_document() -> Value {
    let mut document: Value =
        serde_saphyr::from_str(FIXED_ROUTES).expect("the description is valid YAML");
    document["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    for &task in Task::ALL {
        document["paths"][get_task_route(task)] = describe_task(task);
    }
    for (path, methods) in document["paths"].as_object_mut().into_iter().flatten() {
        let operations = methods.as_object_mut().into_iter().flatten();
        operations
            .filter_map(|(_, operation)| operation.as_object_mut())
            .for_each(|operation| expand_operation(path, operation));
    }
    document
}
