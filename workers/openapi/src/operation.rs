//! An operation, with Swagger's forms turned into OpenAPI 3's.

use bulkhead_ipc::json::{entries, items, text};
use serde_json::{Value, json};

use crate::Document;

const PLACES: [&str; 6] = ["path", "query", "header", "cookie", "body", "formData"];

#[derive(Clone)]
pub struct Operation {
    pub id: Option<String>,
    /// In upper case.
    pub method: String,
    pub path: String,
    pub parameters: Vec<Parameter>,
    pub body: Option<Body>,
    /// As the document has it.
    pub source: Value,
}

#[derive(Clone)]
pub struct Parameter {
    pub name: String,
    /// `path`, `query`, `header` or `cookie`.
    pub place: String,
    pub required: bool,
    pub description: String,
    /// One of OpenAPI 3's, or `tabDelimited`, or `json`.
    pub style: String,
    pub explode: bool,
    pub schema: Value,
}

#[derive(Clone)]
pub struct Body {
    pub media_type: String,
    pub required: bool,
    pub schema: Value,
    /// The styles of a form's fields.
    pub fields: Vec<Parameter>,
}

impl Operation {
    pub fn new(
        document: &Document,
        method: &str,
        path: &str,
        source: &Value,
        shared: &Value,
    ) -> Result<Self, String> {
        let is_swagger = document.root.get("swagger").is_some();
        let mut parameters: Vec<Parameter> = Vec::new();
        for given in items(shared).chain(items(&source["parameters"])) {
            let parameter = Parameter::new(document.resolve(given)?, is_swagger)?;
            document.resolve(&parameter.schema)?;
            parameters.retain(|earlier| {
                (&earlier.name, &earlier.place) != (&parameter.name, &parameter.place)
            });
            parameters.push(parameter);
        }
        let in_body =
            Vec::from_iter(parameters.extract_if(.., |parameter| {
                ["body", "formData"].contains(&parameter.place.as_str())
            }));
        let consumes = source.get("consumes").unwrap_or(&document.root["consumes"]);
        let body = Body::of_request(document.resolve(&source["requestBody"])?)
            .or_else(|| Body::of_swagger(in_body, consumes));
        body.iter().try_for_each(|body| document.resolve(&body.schema).map(drop))?;
        // Documents forget some, and a literal {id} must never be sent.
        for name in path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)) {
            if !parameters.iter().any(|known| known.name == name && known.place == "path") {
                parameters.push(Parameter::new(
                    &json!({ "name": name, "in": "path", "schema": { "type": "string" } }),
                    false,
                )?);
            }
        }
        let id = source["operationId"].as_str().map(String::from);
        Ok(Self {
            id,
            method: method.trim().to_uppercase(),
            path: path.to_owned(),
            parameters,
            body,
            source: source.clone(),
        })
    }

    /// Such as `GET /orders`.
    pub fn route(&self) -> String {
        format!("{} {}", self.method, self.path)
    }

    pub fn is_called(&self, name: &str) -> bool {
        let is_route = |(method, path): (&str, &str)| {
            self.method.eq_ignore_ascii_case(method) && self.path == path.trim()
        };
        self.id.as_deref() == Some(name.trim()) || name.trim().split_once(' ').is_some_and(is_route)
    }

    pub fn summary(&self) -> &str {
        let summary = self.source["summary"].as_str().unwrap_or(text(&self.source["description"]));
        summary.trim().lines().next().unwrap_or_default()
    }
}

impl Parameter {
    fn new(given: &Value, is_swagger: bool) -> Result<Self, String> {
        let (name, place) = given["name"]
            .as_str()
            .zip(given["in"].as_str())
            .ok_or("a parameter lacks `name` or `in`")?;
        let place = PLACES
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(place.trim()))
            .ok_or(format!("the parameter {name} is in {place:?}, which is no place"))?;
        let content = entries(&given["content"]).next().map(|(_, media)| &media["schema"]);
        let style = match (given["style"].as_str(), text(&given["collectionFormat"])) {
            _ if content.is_some() => "json",
            (Some(style), _) => style,
            (_, "ssv") => "spaceDelimited",
            (_, "pipes") => "pipeDelimited",
            (_, "tsv") => "tabDelimited",
            _ if ["path", "header"].contains(&place) => "simple",
            _ => "form",
        };
        Ok(Self {
            name: name.trim().to_owned(),
            place: place.to_owned(),
            required: given["required"] == true || place == "path",
            description: text(&given["description"]).to_owned(),
            style: style.to_owned(),
            explode: given["explode"].as_bool().unwrap_or(if is_swagger {
                given["collectionFormat"] == "multi"
            } else {
                style == "form"
            }),
            // Swagger puts a schema's keywords in the parameter itself.
            schema: content.or(given.get("schema")).unwrap_or(given).clone(),
        })
    }

    /// For a field whose style is not declared.
    pub fn form_field(name: &str) -> Self {
        let [name, place, style] = [name, "query", "form"].map(String::from);
        Self {
            name,
            place,
            required: false,
            description: String::new(),
            style,
            explode: true,
            schema: Value::Null,
        }
    }
}

impl Body {
    pub fn is_json(media_type: &str) -> bool {
        let essence = media_type.split(';').next().unwrap_or_default().trim().to_lowercase();
        essence.ends_with("/json") || essence.ends_with("+json")
    }

    fn of_request(request: &Value) -> Option<Self> {
        let rank = |media_type: &str| (!Self::is_json(media_type), !media_type.contains("form"));
        let (media_type, media) =
            entries(&request["content"]).min_by_key(|(media_type, _)| rank(media_type))?;
        let field = |(name, encoding): (&String, &Value)| {
            let given = json!({
                "name": name,
                "in": "query",
                "style": encoding["style"],
                "explode": encoding["explode"],
            });
            Parameter::new(&given, false).ok()
        };
        Some(Self {
            media_type: if media_type.contains('*') {
                "application/json".to_owned()
            } else {
                media_type.clone()
            },
            required: request["required"] == true,
            schema: media["schema"].clone(),
            fields: entries(&media["encoding"]).filter_map(field).collect(),
        })
    }

    fn of_swagger(fields: Vec<Parameter>, consumes: &Value) -> Option<Self> {
        let (first, required) = (fields.first()?, fields.iter().any(|field| field.required));
        let types = || items(consumes).map(text).filter(|media_type| !media_type.contains('*'));
        if first.place == "body" {
            let media_type = types()
                .min_by_key(|media_type| !Self::is_json(media_type))
                .unwrap_or("application/json");
            return Some(Self {
                media_type: media_type.to_owned(),
                required,
                schema: first.schema.clone(),
                fields: Vec::new(),
            });
        }
        let is_multipart = fields.iter().any(|field| field.schema["type"] == "file")
            || types().any(|media_type| media_type.starts_with("multipart/"));
        let properties = fields.iter().map(|field| (&field.name, field.schema.clone()));
        let needed = fields.iter().filter(|field| field.required).map(|field| field.name.as_str());
        let schema = json!({
            "type": "object",
            "properties": Value::from_iter(properties),
            "required": Value::from_iter(needed),
        });
        let media_type =
            if is_multipart { "multipart/form-data" } else { "application/x-www-form-urlencoded" };
        Some(Self { media_type: media_type.to_owned(), required, schema, fields })
    }
}
